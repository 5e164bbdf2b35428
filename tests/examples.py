"""Runs the manual's examples, each in a fresh process that is forked with the large libraries imported."""

import multiprocessing
import os
import shlex
import subprocess
import sys
from pathlib import Path

PRELOADED_MODULES = [
    "analysis.dependencies",
    "analysis.discovery.api",
    "analysis.paths",
    "analysis.scoring",
    "firesim.cli.app",
    "firesim.experiments.runner",
    "firesim.report.charts",
    "firesim.trial",
    "scipy.stats",
]
SHELL_OPERATORS = {"|", ">", ">>", "<", "&&", ";"}


def run_example(language, text, directory, environment):
    """Run one shell command or Python program, and return its exit status and standard error."""
    if language == "sh":
        lexer = shlex.shlex(text, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
        if words[:1] != ["firesim"] or SHELL_OPERATORS & set(words):
            command = ["bash", "-euo", "pipefail", "-c", text]
            result = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
            return result.returncode, result.stderr
        text = f"from firesim.cli.app import main\nmain({words[1:]!r})"
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    error_path = Path(directory).with_suffix(".stderr")
    process = context.Process(target=execute_program, args=(text, directory, environment, error_path))
    process.start()
    process.join()
    return process.exitcode, error_path.read_text(encoding="utf-8")


def execute_program(text, directory, environment, error_path):
    os.chdir(directory)
    os.environ.update(environment)
    sys.path.insert(0, str(directory))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    os.dup2(os.open(error_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    exec(text, {"__name__": "__main__"})
