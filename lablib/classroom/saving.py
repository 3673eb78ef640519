"""A Jupyter server extension: picks follow their notebook, and a saved lab holds no widget.

A kernel knows only the name that its notebook had when it started. So the server, which sees
every notebook being opened and saved, leaves each kernel a note of where its choices are.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lablib import atomic
from lablib.views import choice_files, choices
from lablib.views.controls import drop_widgets


class _Follower:
    """Jupyter has no hook for an opened notebook or a changed session, so it wraps those calls."""

    def __init__(self, server: Any) -> None:
        self._server = server
        self._entries_before_saving: dict[Path, Path] = {}
        contents, sessions = server.contents_manager, server.session_manager
        contents.register_pre_save_hook(self._before_saving)
        contents.register_post_save_hook(self._after_saving)
        server.event_logger.add_listener(
            schema_id=contents.event_schema_id, listener=self._after_file_event
        )
        self._get, contents.get = contents.get, self._open
        self._create, sessions.create_session = sessions.create_session, self._create_session
        self._update, sessions.update_session = sessions.update_session, self._update_session

    def _open(self, path: str, content: bool = True, *args: Any, **kwargs: Any) -> Any:
        """A fresh copy under an old name gets the old notebook's kernel, if that still runs."""
        if content and path.endswith(".ipynb"):
            self._server.io_loop.add_callback(self._tell_kernels, path)
        return self._get(path, content, *args, **kwargs)

    async def _create_session(self, *args: Any, **kwargs: Any) -> Any:
        session = await self._create(*args, **kwargs)
        self._tell_kernel(session)
        return session

    async def _update_session(self, session_id: str, **changes: Any) -> None:
        await self._update(session_id, **changes)
        self._tell_kernel(await self._server.session_manager.get_session(session_id=session_id))

    def _before_saving(self, model: dict[str, Any], path: str, **_: Any) -> None:
        if model.get("type") == "notebook" and isinstance(model.get("content"), dict):
            drop_widgets(model["content"])
            notebook = self._on_disk(path)
            with self._only_logging_errors():
                self._entries_before_saving[notebook] = choice_files.entry_of(notebook)

    def _after_saving(self, model: dict[str, Any], **_: Any) -> None:
        notebook = self._on_disk(model["path"])
        if entry := self._entries_before_saving.pop(notebook, None):
            with self._only_logging_errors():
                entry.replace(choice_files.entry_of(notebook))
        self._server.io_loop.add_callback(self._tell_kernels, model["path"])

    async def _after_file_event(self, logger: Any, schema_id: str, data: dict[str, str]) -> None:
        if not data["path"].endswith(".ipynb"):
            return
        notebook = self._on_disk(data["path"])
        with self._only_logging_errors():
            if data["action"] == "copy":
                choice_files.copied(self._on_disk(data["source_path"]), notebook)
            elif data["action"] == "rename":
                choice_files.renamed(self._on_disk(data["source_path"]), notebook)
            elif data["action"] == "delete":
                choices.file_beside(notebook).unlink()

    async def _tell_kernels(self, path: str) -> None:
        for session in await self._server.session_manager.list_sessions():
            if session["path"] == path.strip("/"):
                self._tell_kernel(session)

    def _tell_kernel(self, session: dict[str, Any]) -> None:
        kernel = self._server.kernel_manager.get_kernel(session["kernel"]["id"])
        if session["type"] == "notebook" and kernel.connection_file:  # A remote one has none.
            with self._only_logging_errors():
                file = choice_files.file_of(self._on_disk(session["path"]))
                atomic.replace(choices.note_for(kernel.connection_file), os.fsencode(file))

    def _on_disk(self, path: str) -> Path:
        return Path(self._server.contents_manager.root_dir, path.strip("/"))

    @contextmanager
    def _only_logging_errors(self) -> Iterator[None]:
        """Nothing here may keep a notebook from being opened or saved."""
        try:
            yield
        except FileNotFoundError:
            pass  # A new notebook, or one without picks.
        except OSError as error:
            self._server.log.error("Unsaved picks cannot follow their notebook: %s", error)


def _load_jupyter_server_extension(server: Any) -> None:
    _Follower(server)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]
