"""A run's rollouts in the forms that trainers and spreadsheets take. Each format has a module."""
