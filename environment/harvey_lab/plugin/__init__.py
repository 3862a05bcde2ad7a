"""The Verifiers plugin: a thin skin on `Rollout`. Importing Verifiers takes seconds, so little else does."""
