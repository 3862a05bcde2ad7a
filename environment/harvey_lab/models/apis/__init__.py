"""The three APIs: how each writes a request and reads a reply."""

from harvey_lab.models.apis.anthropic import AnthropicMessages
from harvey_lab.models.apis.base import Api
from harvey_lab.models.apis.chat import ChatCompletions
from harvey_lab.models.apis.responses import Responses
from harvey_lab.models.messages import ApiName

APIS: dict[ApiName, type[Api]] = {"chat": ChatCompletions, "responses": Responses, "anthropic": AnthropicMessages}
