"""Inline display of the pages and images that firesim writes."""

import base64
import html
import os
from pathlib import Path
from typing import Any

FRAME_HEIGHT_PX = 860


class DisplayablePath(Path):
    """The path of an .html, .png or .gif file. A notebook displays the file's content."""

    def with_segments(self, *segments: str | os.PathLike[str]) -> Any:
        # A derived path, such as the parent directory, has no content to display.
        return Path(*segments)

    def _repr_html_(self) -> str | None:
        if not self.is_file():
            return None
        name, suffix = html.escape(self.name), self.suffix.lower()[1:]
        if suffix in ("png", "gif"):
            source = f"data:image/{suffix};base64,{base64.b64encode(self.read_bytes()).decode()}"
            return f'<img src="{source}" alt="{name}" style="max-width:min(100%,800px)">'
        # In a frame, the page's ids, styles and key bindings cannot collide with the notebook's. Without
        # the base element, a link to a section would load the notebook's own address into the frame.
        page = self.read_text(encoding="utf-8").replace("<head>", '<head><base href="about:srcdoc">', 1)
        style = f"width:100%;height:{FRAME_HEIGHT_PX}px;border:0;background:#fff"
        attributes = f'title="{name}" sandbox="allow-scripts" style="{style}"'
        return f'<div><iframe {attributes} srcdoc="{html.escape(page)}"></iframe></div>'
