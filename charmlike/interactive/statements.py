"""From lines of input to statements that are ready to run."""

import __future__

import ast
import linecache
import re
import sys
import traceback
from code import InteractiveConsole
from types import CodeType
from typing import NamedTuple

SPREAD = "_charmlike_spread"  # a statement calls this after each import or class, with its number in `definitions`
FUTURE_FLAGS = __future__.annotations.compiler_flag
CONTINUES_BLOCK = re.compile(r"$|\s|#|(else|elif|except|finally)\b")


class Definition(NamedTuple):
    code: CodeType
    class_name: str | None  # None for an import


class Statement(NamedTuple):
    code: CodeType
    source: str
    definitions: list[Definition]


def remember_source(filename: str, source: str) -> None:
    """So that tracebacks and reports show its lines."""
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename


class MarkDefinitions(ast.NodeTransformer):
    def __init__(self, filename: str, flags: int) -> None:
        self.filename = filename
        self.flags = flags
        self.definitions: list[Definition] = []

    def visit(self, node: ast.AST) -> ast.AST | list[ast.AST]:
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            return node
        if not isinstance(node, ast.Import | ast.ImportFrom | ast.ClassDef):
            return self.generic_visit(node)
        call = ast.Call(ast.Name(SPREAD, ast.Load()), [ast.Constant(len(self.definitions))], [])
        code = compile(ast.Module([node], []), self.filename, "exec", self.flags)
        self.definitions.append(Definition(code, node.name if isinstance(node, ast.ClassDef) else None))
        return [node, ast.fix_missing_locations(ast.copy_location(ast.Expr(call), node))]


class Statements(InteractiveConsole):
    """At a terminal an empty line ends a block. In a script, only the next statement does."""

    def __init__(self, is_script: bool) -> None:
        super().__init__(filename="<prompt>")
        self.is_script = is_script
        self.count = 0
        self.complete: list[Statement] = []

    def feed(self, line: str | None) -> list[Statement]:
        """Those that this line completes. None is the end of the input."""
        if line is None:
            self.finish()
        elif not self.is_script or not self.buffer:
            self.push(line)
        elif CONTINUES_BLOCK.match(line):
            self.buffer.append(line)
        else:
            if not self.lacks_more():
                self.finish()
            self.push(line)
        complete, self.complete = self.complete, []
        return complete

    def lacks_more(self) -> bool:
        try:
            return self.compile("\n".join([*self.buffer, ""]), self.filename, "single") is None
        except (OverflowError, SyntaxError, ValueError):
            return False

    def finish(self) -> None:
        if self.buffer and self.push(""):
            self.write(f"SyntaxError: the input ended in the middle of a statement: {self.buffer[0]}\n")

    def showsyntaxerror(self, filename: str | None = None, **_: object) -> None:
        """Not through `sys.excepthook`, which ends the job."""
        self.write("".join(traceback.format_exception_only(sys.exception())))

    def runcode(self, code: CodeType) -> None:
        self.count += 1
        filename, source, flags = f"<prompt {self.count}>", "\n".join([*self.buffer, ""]), code.co_flags & FUTURE_FLAGS
        remember_source(filename, source)
        marker = MarkDefinitions(filename, flags)
        tree = ast.parse(source, filename)
        marker.generic_visit(tree)
        if tree.body:
            code = compile(ast.Interactive(tree.body), filename, "single", flags)
            self.complete.append(Statement(code, source, marker.definitions))
