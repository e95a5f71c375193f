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
        self._noted.connect(self.log.appendPlainText)
        self._progressed.connect(self._show_progress)
        self.cancel.clicked.connect(self._cancel)
        self.destroyed.connect(self._is_cancelled.set)
        self._set_busy(False)

    def call(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        def on_progress(title: str, done: int, total: int) -> None:
            if self._is_cancelled.is_set():
                raise _Cancelled
            self._progressed.emit(title, done, total)

        def watched() -> Any:
            with rulesight.watch(self._noted.emit, on_progress):
                return work()

        def returned(result: Any) -> None:
            if not self._is_cancelled.is_set():
                then(result)

        self._set_busy(True)
        worker = FunctionWorker(watched)
        worker.returned.connect(returned)
        worker.errored.connect(_notify)
        worker.finished.connect(lambda: self._set_busy(False))
        worker.start()

    def command(self, words: list[str], then: Callable[[], Any]) -> None:
        """Run `rulesight` with these arguments. Its workers are processes, which cannot start from a window's."""
        self._set_busy(True)
        self._after_command = then
        self._process.start(sys.executable, ["-X", "utf8", "-m", "rulesight", *words])

    def _set_busy(self, is_busy: bool) -> None:
        if is_busy:
            self._is_cancelled.clear()
            self.log.clear()
        self._show_progress("", 0, int(not is_busy))
        self.bar.setTextVisible(is_busy)
        self.cancel.setEnabled(is_busy)
        self.busy.emit(is_busy)

    def _show_progress(self, title: str, done: int, total: int) -> None:
        self.bar.setRange(0, total)
        self.bar.setValue(done)
        self.bar.setFormat(f"{title} %p%")

    def _cancel(self) -> None:
        self._is_cancelled.set()
        self.log.appendPlainText("Cancelled.")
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
            return
        if code > 1 or status == QProcess.ExitStatus.CrashExit:
            show_error(self._last_line.removeprefix("Error: "))
        else:
            self._after_command()


def _notify(error: Exception) -> None:
    if isinstance(error, rulesight.RulesightError):
        show_error(str(error))
    elif not isinstance(error, _Cancelled):
        notification_manager.receive_error(type(error), error, error.__traceback__)
