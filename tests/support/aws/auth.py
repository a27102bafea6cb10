"""Who is calling, and whether they may. botocore's signer is the judge of signatures."""

from __future__ import annotations

import calendar
import re
import time
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import botocore.auth
import botocore.awsrequest
import botocore.credentials

from support.aws.wire import ApiError, Call

if TYPE_CHECKING:
    from support.aws.cloud import Cloud

SKEW_TOLERANCE = 300
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(?P<key>[^/]+)/(?P<scope>[^,]+), ?"
    r"SignedHeaders=(?P<headers>[^,]+), ?Signature=(?P<signature>[0-9a-f]{64})"
)
# Each service has its own code for the same refusal: EC2's, KMS's, and that of the others.
CODES = {
    "key": ("AuthFailure", "UnrecognizedClientException", "InvalidClientTokenId"),
    "signature": ("AuthFailure", "InvalidSignatureException", "SignatureDoesNotMatch"),
    "expired": ("RequestExpired", "ExpiredTokenException", "ExpiredToken"),
    "denied": ("UnauthorizedOperation", "AccessDeniedException", "AccessDenied"),
    "throttled": ("RequestLimitExceeded", "ThrottlingException", "Throttling"),
}
NOT_VALIDATED = "AWS was not able to validate the provided access credentials"


def refusal(call: Call, kind: str, message: str = NOT_VALIDATED) -> ApiError:
    return ApiError(CODES[kind][{"ec2": 0, "kms": 1}.get(call.service, 2)], message)


def identify(cloud: Cloud, call: Call) -> None:
    """Notes who the call claims to be from, so that faults and the log can tell callers apart."""
    call.region = cloud.region
    if claim := AUTHORIZATION.fullmatch(call.request.headers.get("Authorization", "")):
        if call.service != "route53":
            call.region = claim["scope"].split("/")[1]
        call.credentials = cloud.credentials.get(claim["key"])
        call.instance = call.credentials.instance if call.credentials else None


def authenticate(cloud: Cloud, call: Call) -> None:
    headers, credentials = call.request.headers, call.credentials
    claim = AUTHORIZATION.fullmatch(headers.get("Authorization", ""))
    if not claim or not credentials or headers.get("X-Amz-Security-Token") != credentials.token:
        raise refusal(call, "key")

    region = "us-east-1" if call.service == "route53" else cloud.region
    signed_at, signed = headers.get("X-Amz-Date", ""), claim["headers"].split(";")
    if claim["scope"] != f"{signed_at[:8]}/{region}/{call.service}/aws4_request" or "host" not in signed:
        raise refusal(call, "signature")
    request = botocore.awsrequest.AWSRequest(
        call.request.method,
        f"http://{headers['Host']}{call.request.target}",
        {name: headers.get(name, "") for name in signed},
        data=call.request.body,
    )
    request.context["timestamp"] = signed_at
    keys = botocore.credentials.Credentials(credentials.key_id, credentials.secret)
    signer = botocore.auth.SigV4Auth(keys, call.service, region)
    expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
    if claim["signature"] != expected:
        raise refusal(call, "signature")

    if abs(calendar.timegm(time.strptime(signed_at, "%Y%m%dT%H%M%SZ")) - cloud.now()) > SKEW_TOLERANCE:
        if call.service != "ec2":
            raise refusal(call, "signature", f"Signature expired: {signed_at}")
        expired = cloud.skew_error == "RequestExpired"
        raise ApiError(cloud.skew_error, "Request has expired." if expired else NOT_VALIDATED)
    if credentials.expires is not None and credentials.expires < cloud.now():
        raise refusal(call, "expired", "Request has expired.")


def authorize(call: Call, permission: str) -> None:
    assert call.credentials
    role = call.credentials.role
    allowed, denied = (
        any(fnmatchcase(permission, p) for p in rules) for rules in (role.allowed, role.denied)
    )
    if denied or not allowed:
        # Older regions do not name the action, so neither does this: the caller must.
        raise refusal(call, "denied", "You are not authorized to perform this operation.")
