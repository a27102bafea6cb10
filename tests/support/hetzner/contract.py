"""Hetzner's OpenAPI document, as far as the `hcloud` crate preserves it.

OpenAPI Generator makes that crate from the document, so its source has every path, parameter, field, type and
enum, and says which fields are required or may be null. Bounds, patterns and HTTP statuses are lost.
"""

import hashlib
import os
import re
import subprocess
import tarfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from jsonschema import Draft202012Validator

from support.vm.cache import cached

VERSION = "0.26.0"
SHA256 = "eea8b0f1d4a145dbfcd7eb4bab2902b354d2e860c131835075cc240a1ccb3a19"
SCALARS = {"String": "string", "bool": "boolean", "i32": "integer", "i64": "integer", "f64": "number"}

Schema = dict[str, Any]


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    parameters: frozenset[str]
    request: Schema
    reply: Schema


def _download(into: Path) -> None:
    subprocess.run(
        ["cargo", "info", "--quiet", f"hcloud@{VERSION}"], cwd="/", check=True, stdout=subprocess.PIPE
    )
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    crate = next(home.glob(f"registry/cache/*/hcloud-{VERSION}.crate")).read_bytes()
    assert hashlib.sha256(crate).hexdigest() == SHA256, f"hcloud {VERSION} is not the crate that was pinned"
    (into / "hcloud.crate").write_bytes(crate)


def prepare() -> Path:
    return cached("hetzner-contract", [Path(__file__)], _download) / "hcloud.crate"


@cache
def _sources() -> dict[str, str]:
    with tarfile.open(prepare()) as crate:
        files = {each.name: crate.extractfile(each) for each in crate if each.name.endswith(".rs")}
        return {name.partition("/src/")[2]: file.read().decode() for name, file in files.items() if file}


def _model_source(name: str) -> str:
    [module] = re.findall(rf"pub use self::(\w+)::{name};", _sources()["models/mod.rs"])
    return _sources()[f"models/{module}.rs"]


def _schema(rust: str, source: str = "") -> Schema:
    """Of a Rust type that is named in `source`. No object may have a field that the document lacks."""
    if rust in SCALARS:
        return {"type": SCALARS[rust]}
    if rust == "()":
        return {"type": "null"}
    if wrapped := re.fullmatch(r"(?:\w+::)*(\w+)<(?:String, )?(.*)>", rust):
        inner = _schema(wrapped[2], source)
        return {
            "Box": inner,
            "Option": {"anyOf": [{"type": "null"}, inner]},
            "Vec": {"type": "array", "items": inner},
            "HashMap": {"type": "object", "additionalProperties": inner},
        }[wrapped[1]]
    if rust.startswith("models::"):
        rust = rust.removeprefix("models::")
        source = _model_source(rust)
    [(kind, body)] = re.findall(rf"^pub (struct|enum) {rust} {{(.*?)^}}", source, re.MULTILINE | re.DOTALL)
    if kind == "enum":
        return {"enum": re.findall(r'rename = "(.*?)"', body)}
    fields, required = {}, []
    for name, options, of in re.findall(r'rename = "(\w+)"(.*?)\)\]\s*pub \S+ (.*?),\n', body, re.DOTALL):
        if "skip_serializing_if" in options:
            of = of.removeprefix("Option<").removesuffix(">")
        else:
            required.append(name)
        fields[name] = _schema(of, source)
    return {"type": "object", "properties": fields, "required": required, "additionalProperties": False}


@cache
def operation(method: str, path: str) -> Operation:
    """`path` has `{id}` for each number."""
    for api in ("volumes", "actions", "servers", "locations"):
        source = _sources()[f"apis/{api}_api.rs"]
        for function in source.split("\npub async fn ")[1:]:
            [own_path] = re.findall(r'"\{\}(/.*?)"', function)
            if re.sub(r"\{\w+\}", "{id}", own_path) != path or f"Method::{method}," not in function:
                continue
            [reply] = re.findall(r"-> Result<\s*(.*?),\s*Error<", function)
            request = "()"
            if sent := re.search(r"\.json\(&(\w+)\)", function):
                [request] = set(re.findall(rf"pub {sent[1]}:\s*(?:Option<)?(models::\w+)", source))
            parameters = frozenset(re.findall(r'query\(&\[\(\s*"(\w+)"', function))
            return Operation(method, path, parameters, _schema(request), _schema(reply))
    raise AssertionError(f"Hetzner has no {method} {path}")


def judge(method: str, target: str, request: object, status: int, reply: object) -> Operation:
    """Fails unless both halves of an exchange fit the document. An empty body is `None`."""
    url = urlsplit(target)
    found = operation(method, re.sub(r"/\d+", "/{id}", url.path.removeprefix("/v1")))
    assert set(parse_qs(url.query, keep_blank_values=True)) <= found.parameters, target
    Draft202012Validator(found.request).validate(request)
    if status < 400:
        Draft202012Validator(found.reply).validate(reply)
    else:
        # The crate has only an action's error. A refusal is the same, with details.
        error = _schema("models::Error")
        error["properties"]["details"] = {"type": ["object", "null"]}
        Draft202012Validator({"properties": {"error": error}, "required": ["error"]}).validate(reply)
    return found
