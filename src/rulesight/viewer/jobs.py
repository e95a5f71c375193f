"""Long work beside the window: a call in a thread, or a command in a process. One runs at a time."""

import re
import sys
import threading
from collections.abc import Callable
from typing import Any

import psutil
from napari.qt.threading import FunctionWorker
from napari.utils.notifications import notification_manager, show_error
from qtpy.QtCore import QProcess, Signal
from qtpy.QtWidgets import QHBoxLayout, QPlainTextEdit, QProgressBar, QPushButton, QVBoxLayout, QWidget

import rulesight

_CANCELLED = "Cancelled."
_IN_THE_PANEL = {
    "give --objects.": "choose a look.",
    "add --partial": 'untick "on every object"',
}


class _Cancelled(Exception):
    pass


class Jobs(QWidget):
    """Shows the progress and the messages of the work, and can cancel it."""

    busy = Signal(bool)
    _noted, _progressed = Signal(str), Signal(str, int, int)  # from the thread

    def __init__(self) -> None:
        super().__init__()
        self.bar, self.cancel, self.log = QProgressBar(), QPushButton("Cancel"), QPlainTextEdit()
        self.log.setReadOnly(True)
        self.log.setMinimumHeight(70)
        row, layout = QHBoxLayout(), QVBoxLayout(self)
        row.addWidget(self.bar)
        row.addWidget(self.cancel)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addLayout(row)
        layout.addWidget(self.log)
        self._is_cancelled, self._process = threading.Event(), QProcess(self)
        self._process.setProcessChannelMode(QProcess.ProcessChannelMode.MergedChannels)
        self._process.readyRead.connect(self._read_lines)
        self._process.finished.connect(self._command_ended)
        self._last_line, self._after_command = "", lambda: None
        self._noted.connect(self.note)
        self._progressed.connect(self._show_progress)
        self.cancel.clicked.connect(self._cancel)
        self.destroyed.connect(self._is_cancelled.set)
        self._set_busy(False)

    def call(
        self, work: Callable[[], Any], then: Callable[[Any], None], on_note: Callable[[str], None] | None = None
    ) -> None:
        """Notes go to the log, or to `on_note`, which is called in the thread."""
        self._start(work, then, on_note or self._noted.emit, self.fail)

    def aside(
        self, title: str, work: Callable[[], Any], then: Callable[[Any], None], otherwise: Callable[[str], None]
    ) -> None:
        """Do work that the user did not ask for, and leave the messages as they are."""
        self._start(work, then, lambda _: None, otherwise)
        self._show_progress(title, 0, 1)

    def note(self, text: str) -> None:
        """Name the panel's own controls, where a message names a flag."""
        for flag, control in _IN_THE_PANEL.items():
            text = text.replace(flag, control)
        self.log.appendPlainText(text)

    def fail(self, message: str) -> None:
        """A notification fades, so the message also goes where it can be read and copied."""
        self.log.appendPlainText(message)
        if message != _CANCELLED:
            show_error(message)

    def _start(
        self,
        work: Callable[[], Any],
        then: Callable[[Any], None],
        on_note: Callable[[str], None],
        otherwise: Callable[[str], None],
    ) -> None:
        def on_progress(title: str, done: int, total: int) -> None:
            if self._is_cancelled.is_set():
                raise _Cancelled
            self._progressed.emit(title, done, total)

        def watched() -> Any:
            with rulesight.watch(on_note, on_progress):
                return work()

        def ended(outcome: Any) -> None:
            self._set_busy(False)  # Before `then`, which may begin more work.
            if self._is_cancelled.is_set():
                otherwise(_CANCELLED)
            elif isinstance(outcome, Exception):
                otherwise(str(outcome))
                if not isinstance(outcome, rulesight.RulesightError):
                    notification_manager.receive_error(type(outcome), outcome, outcome.__traceback__)
            else:
                then(outcome)

        self._set_busy(True)
        worker = FunctionWorker(watched)
        worker.returned.connect(ended)
        worker.errored.connect(ended)
        worker.start()

    def command(self, words: list[str], then: Callable[[], Any]) -> None:
        """Run `rulesight` with these arguments. Its workers are processes, which cannot start from a window's."""
        self.log.clear()
        self._set_busy(True)
        self._after_command = then
        self._process.start(sys.executable, ["-X", "utf8", "-m", "rulesight", *words])

    def _set_busy(self, is_busy: bool) -> None:
        self.is_busy = is_busy
        if is_busy:
            self._is_cancelled.clear()
        self._show_progress("", 0, int(not is_busy))
        self.bar.setTextVisible(is_busy)
        self.cancel.setEnabled(is_busy)
        self.busy.emit(is_busy)

    def _show_progress(self, title: str, done: int, total: int) -> None:
        self.bar.setRange(0, total)
        self.bar.setValue(done)
        self.bar.setFormat(f"{title} %p%" if total > 1 else title)

    def _cancel(self) -> None:
        self._is_cancelled.set()
        if number := self._process.processId():
            workers = psutil.Process(number).children(recursive=True)
            self._process.kill()  # Its finished images are kept.
            for worker in filter(psutil.Process.is_running, workers):
                worker.kill()

    def _read_lines(self) -> None:
        while self._process.canReadLine():
            self._last_line = bytes(self._process.readLine().data()).decode(errors="replace").rstrip()
            if count := re.fullmatch(r"(\w+): (\d+)/(\d+), .* left", self._last_line):
                self._show_progress(count[1], int(count[2]), int(count[3]))
            else:
                self.log.appendPlainText(self._last_line)

    def _command_ended(self, code: int, status: QProcess.ExitStatus) -> None:
        self._read_lines()
        self._set_busy(False)
        if self._is_cancelled.is_set():
            self.fail(_CANCELLED)
        elif code > 1 or status == QProcess.ExitStatus.CrashExit:
            show_error(self._last_line.removeprefix("Error: "))
        else:
            self._after_command()
