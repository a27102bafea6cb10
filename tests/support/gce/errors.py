"""How Compute Engine refuses: at once, or later in an operation."""

import re
from http import HTTPStatus
from typing import Any

from support.clouds import ApiError

Document = dict[str, Any]

# By the reason of an immediate refusal. Any other is a 400.
STATUSES = {
    "authError": 401,
    "forbidden": 403,
    "insufficientPermissions": 403,
    "accessNotConfigured": 403,
    "quotaExceeded": 403,
    "rateLimitExceeded": 403,
    "notFound": 404,
    "alreadyExists": 409,
    "conditionNotMet": 412,
    "internalError": 500,
    "backendError": 503,
}
# By the code of a failed operation. Any other is a 400.
LATE_STATUSES = {
    "QUOTA_EXCEEDED": 403,
    "RESOURCE_OPERATION_RATE_EXCEEDED": 403,
    "RESOURCE_NOT_FOUND": 404,
    "RESOURCE_ALREADY_EXISTS": 409,
    "CONDITION_NOT_MET": 412,
    "INTERNAL_ERROR": 503,
    "ZONE_RESOURCE_POOL_EXHAUSTED": 503,
}
# What the API's front end adds to its own refusals.
CAUSES = {
    "authError": "ACCESS_TOKEN_EXPIRED",
    "insufficientPermissions": "ACCESS_TOKEN_SCOPE_INSUFFICIENT",
    "accessNotConfigured": "SERVICE_DISABLED",
    "rateLimitExceeded": "RATE_LIMIT_EXCEEDED",
}


def status_of(error: ApiError) -> int:
    return error.status or STATUSES.get(error.code, 400)


def show_refusal(error: ApiError) -> Document:
    domain = "usageLimits" if re.search("Exceeded|NotConfigured", error.code) else "global"
    errors = [{"message": error.message, "domain": domain, "reason": error.code}]
    shown: Document = {"code": status_of(error), "message": error.message, "errors": errors}
    if cause := CAUSES.get(error.code):
        shown["status"] = "UNAUTHENTICATED" if status_of(error) == 401 else "PERMISSION_DENIED"
        kind = "type.googleapis.com/google.rpc.ErrorInfo"
        shown["details"] = [{"@type": kind, "reason": cause, "domain": "googleapis.com"}]
    return {"error": shown}


def show_late_failure(error: ApiError) -> Document:
    """An operation spells `internalError` as `INTERNAL_ERROR`."""
    code = re.sub("(?<=[a-z])(?=[A-Z])", "_", error.code).upper()
    status = HTTPStatus(LATE_STATUSES.get(code, 400))
    return {
        "error": {"errors": [{"code": code, "message": error.message}]},
        "httpErrorStatusCode": status.value,
        "httpErrorMessage": status.phrase.upper(),
    }


class Breach(Exception):
    """A request that no correct client sends, or a reply that Google would not. It fails the test."""


def invalid(field: str, value: object, why: str) -> ApiError:
    return ApiError("invalid", f"Invalid value for field '{field}': '{value}'. {why}")


def not_found(path: str) -> ApiError:
    return ApiError("notFound", f"The resource '{path}' was not found")


def not_ready(path: str) -> ApiError:
    return ApiError("resourceNotReady", f"The resource '{path}' is not ready")


def already_exists(path: str) -> ApiError:
    return ApiError("alreadyExists", f"The resource '{path}' already exists")
