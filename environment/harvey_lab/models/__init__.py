"""One client for models and judges: three APIs, their failures, usage and prices."""
