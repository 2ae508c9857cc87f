"""The dashboard and the API's reference: static files, which call the public API."""

import mimetypes
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

STATIC = Path(__file__).with_name("static")

_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; "
)
# Trusted types make the browser refuse any text that a script would have it parse as markup.
DASHBOARD_POLICY = _POLICY + "style-src 'self'; img-src 'self'; require-trusted-types-for 'script'"
SWAGGER_POLICY = _POLICY + "style-src 'self' 'unsafe-inline'; img-src 'self' data:"


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(
            {
                "Content-Security-Policy": (
                    SWAGGER_POLICY if path == "docs.html" else DASHBOARD_POLICY
                ),
                "X-Content-Type-Options": "nosniff",
                # Always revalidated, so that modules of two releases never meet in one page.
                "Cache-Control": "no-cache",
            }
        )
        return response


def install(app: FastAPI) -> None:
    # Some Windows registries call scripts text/plain, which browsers refuse as modules.
    mimetypes.add_type("text/javascript", ".js")
    files = _Files(directory=STATIC)

    async def dashboard(request: Request) -> Response:
        return await files.get_response("index.html", request.scope)

    async def reference(request: Request) -> Response:
        return await files.get_response("docs.html", request.scope)

    app.add_route("/", dashboard, include_in_schema=False)
    app.add_route("/docs", reference, include_in_schema=False)
    app.mount("/static", files)
