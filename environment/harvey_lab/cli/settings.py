"""`harvey-lab settings`"""

import json


def settings() -> None:
    """List the settings that --set and -a take, with their defaults."""
    from harvey_lab.settings import Settings

    defaults = Settings().model_dump(mode="json")
    for name, field in Settings.model_fields.items():
        print(f"{name} = {json.dumps(defaults[name])}\n    {field.description}")
