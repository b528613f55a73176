"""The dashboard's static files."""

from functools import partial
from pathlib import Path

from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# Fixed, because a browser refuses a module with any other type and the system's table may be wrong.
_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}


async def _get_static_file(path: Path, _: Request) -> Response:
    return FileResponse(path, media_type=_MEDIA_TYPES[path.suffix])


def create_page_routes() -> list[Route]:
    paths = [path for path in _STATIC_DIRECTORY.rglob("*") if path.suffix in _MEDIA_TYPES]
    paths_by_url = {f"/static/{path.relative_to(_STATIC_DIRECTORY).as_posix()}": path for path in paths}
    paths_by_url["/"] = paths_by_url.pop("/static/index.html")
    return [Route(url, partial(_get_static_file, path)) for url, path in paths_by_url.items()]
