"""Using a trained run: predicting with it, and looking inside it."""
