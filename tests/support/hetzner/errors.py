"""How the API refuses."""

from support.clouds import ApiError
from support.hetzner.model import Json

STATUSES = {
    "json_error": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "maintenance": 403,
    "resource_limit_exceeded": 403,
    "token_readonly": 403,
    "not_found": 404,
    "conflict": 409,
    "uniqueness_error": 409,
    "resource_unavailable": 412,
    "invalid_input": 422,
    "no_space_left_in_location": 422,
    "service_error": 422,
    "user_action_required": 422,
    "volume_already_attached": 422,
    "locked": 423,
    "protected": 423,
    "rate_limit_exceeded": 429,
    "server_error": 500,
    "bad_gateway": 502,
    "unavailable": 503,
    "timeout": 504,
}


class InvalidInput(ApiError):
    """As in the real API, the message only names the field. The reason is in the details."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__("invalid_input", f"invalid input in field '{field}'")
        self.details = {"fields": [{"name": field, "messages": [reason]}]}


class Breach(ApiError):
    """A request that the stand-in does not know. The real API may overlook it, but it fails the test."""

    def __init__(self, what: str) -> None:
        super().__init__("invalid_input", what)


def show(error: ApiError) -> tuple[int, Json]:
    details = error.details if isinstance(error, InvalidInput) else None
    body = {"error": {"code": error.code, "message": error.message, "details": details}}
    return error.status or STATUSES[error.code], body
