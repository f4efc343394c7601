"""Running other people's modules so that their steps can be captured, stacked and made sparse."""
