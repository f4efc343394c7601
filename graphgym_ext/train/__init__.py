"""The one training loop. It knows nothing of GraphGym's config or registries."""
