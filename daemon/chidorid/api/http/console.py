"""Serving the console's files. They are the same for everyone, and so need no token."""

from aiohttp import web

from chidori_common import console

# The console reads its own address, so every path that is not the API's gets the same page.
_PAGE_PATHS = r"/{path:(?!(?:v1|assets|healthz|metrics|openapi\.json)(?:/|$)).*}"


def add_routes(router: web.UrlDispatcher) -> None:
    router.add_get("/assets/{name}", _asset)
    router.add_get(_PAGE_PATHS, _page)


async def _page(request: web.Request) -> web.StreamResponse:
    return _file("index.html")


async def _asset(request: web.Request) -> web.StreamResponse:
    if (name := request.match_info["name"]) not in console.asset_names():
        raise web.HTTPNotFound
    return _file(name)


def _file(name: str) -> web.FileResponse:
    # A browser keeps the file, but asks each time whether an upgrade has changed it.
    return web.FileResponse(console.ASSETS / name, headers={"Cache-Control": "no-cache"})
