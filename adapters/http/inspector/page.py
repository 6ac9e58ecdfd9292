"""The page's own files, under a policy that lets it load nothing else."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

_FOLDER = Path(__file__).parent / "static"
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    *(f"{kind}-src 'self'" for kind in ("script", "style", "img", "connect")),
    *(f"{name} 'none'" for name in ("base-uri", "form-action", "frame-ancestors")),
    # No string becomes markup unless the sanitiser made it.
    "require-trusted-types-for 'script'",
    "trusted-types dompurify",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cache-Control": "no-cache",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-DNS-Prefetch-Control": "off",
}


class _File(NamedTuple):
    content: bytes
    media_type: str
    etag: str


def add_routes(router: APIRouter) -> None:
    @router.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    def inspector_page(request: Request) -> Response:
        return inspector_file("index.html", request)

    @router.get("/_inspector/static/{name:path}", include_in_schema=False)
    def inspector_file(name: str, request: Request) -> Response:
        if (file := _files().get(name)) is None:
            raise HTTPException(404, "The inspector has no such file.")
        headers = {**_HEADERS, "ETag": file.etag}
        if file.etag in request.headers.get("if-none-match", ""):
            return Response(status_code=304, headers=headers)
        return Response(file.content, media_type=file.media_type, headers=headers)


@cache
def _files() -> dict[str, _File]:
    """The static files by name. A requested name is only looked up here, so it never reaches the file system."""
    files = {}
    for path in _FOLDER.rglob("*"):
        if media_type := _MEDIA_TYPES.get(path.suffix):
            content = path.read_bytes()
            etag = f'"{hashlib.sha256(content).hexdigest()[:20]}"'
            files[path.relative_to(_FOLDER).as_posix()] = _File(content, media_type, etag)
    return files
