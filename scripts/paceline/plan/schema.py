"""Print the config's JSON schema, for editors. `make schema` stores it."""

import json

from paceline.plan.config import Config


def schema_text() -> str:
    return json.dumps(Config.model_json_schema(), indent=2, ensure_ascii=False)


if __name__ == "__main__":
    print(schema_text())
