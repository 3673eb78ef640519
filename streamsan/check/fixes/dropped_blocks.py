"""Changes for a block that goes back to its pool while a graph or a pointer still uses it."""

import ast

from streamsan.check.dialects import CUPY, dialect_of
from streamsan.check.fixes.change import Change, NoEdit
from streamsan.check.fixes.source_line import SourceLine
from streamsan.check.fixes.syntax import is_pure
from streamsan.check.fixes.user_code import UserCode, spell, wrap
from streamsan.program.elements import array_name
from streamsan.program.model import Program


def copy_into(code: UserCode, allocation: int) -> Change:
    """Copy into a graph's input, where the user assigns its name, which the graph never sees."""
    program, line = code.program, _line_dropping(code, allocation)
    block = program.allocations[allocation]
    statement, *others = line.statements
    if others or not isinstance(statement, ast.Assign):
        raise NoEdit
    if [ast.unparse(target) for target in statement.targets] != [block.name]:
        raise NoEdit
    later_blocks = program.allocations[allocation + 1 :]
    is_replaced = any((b.name, b.size) == (block.name, block.size) for b in later_blocks)
    captured = {(c.captured.file, c.captured.line) for c in program.calls if c.captured}
    if not is_replaced or (line.file.name, line.number) in captured:
        raise NoEdit
    change = Change(f"Copy into {block.name}, since the graph reads its old memory.")
    value = line.file.segment(statement.value)
    copy = spell(change, line, dialect_of(program), "copy_into", array=block.name, value=value)
    change.draft(line.file).delete(statement)
    change.draft(line.file).after(statement, copy)
    return change


def keep(code: UserCode, allocation: int, user: int) -> Change:
    """Give the array a second name, just before it is dropped. The call `user` needs it later."""
    name, line = code.program.allocations[allocation].name, _line_dropping(code, allocation)
    if not line.sees(name):
        raise NoEdit
    change = Change(_keeping(code.program, allocation))
    outlives_its_use = any(line.shares_names(each) for each in code.line_of(user).stack)
    change.doubt_unless(outlives_its_use and not line.may_repeat)
    draft = change.draft(line.file)
    draft.before(line.statement, f"{line.file.unused_name('kept')} = {name}")
    return change


def keep_where_made(code: UserCode, allocation: int, user: int) -> Change:
    """Give the array to its graph, to its method's object, or else to a global variable."""
    program = code.program
    block = program.allocations[allocation]
    line = code.line_at(block.site)
    if block.name not in line.targets:
        raise NoEdit
    change = Change(_keeping(program, allocation))
    draft, kept = change.draft(line.file), line.file.unused_name("kept")
    capture = _capture_of(code, user)
    if capture and capture[0].shares_function(line):
        place, graph = capture
        draft.after(place.statement, f"{graph}.{kept} = {block.name}")
        return change
    is_in_method = line.owner is not None and line.sees("self")
    made = [each for each in program.allocations if each.site and line.leads_to(each.site)]
    if line.loops or (not is_in_method and sum(each.name == block.name for each in made) > 1):
        raise NoEdit  # The next array would take this one's place.
    if len(line.scopes) > 1 and not is_in_method:
        draft.after(line.statement, f"global {kept}")
    draft.after(line.statement, f"{'self.' if is_in_method else ''}{kept} = {block.name}")
    return change


def _capture_of(code: UserCode, user: int) -> tuple[SourceLine, str] | None:
    """The `with torch.cuda.graph(graph)` that captured a call, and the code for its graph."""
    if site := code.program.calls[user].captured:
        for line in code.line_at(site).stack:
            for block in line.ancestors:
                match block:
                    case ast.With([ast.withitem(ast.Call(func, [graph, *_]))]):
                        if ast.unparse(func).endswith("graph") and is_pure(graph):
                            return line.at(block), ast.unparse(graph)
    return None


def own_pool(code: UserCode, allocation: int) -> Change:
    """Allocate from a new pool. It is a global, since its memory would be freed along with it."""
    line = code.line_at(code.program.allocations[allocation].site)
    if code.program.uses_torch or hasattr(line.statements[0], "body"):
        raise NoEdit
    change = Change("Give this line a pool of its own, so that nothing else gets its blocks.")
    is_captured = any(c.captured and line.leads_to(c.captured) for c in code.program.calls)
    change.doubt_unless(is_captured or not line.may_repeat)
    draft, top = change.draft(line.file), line.outermost(line.scopes[-1])
    pool = line.file.unused_name("own_pool")
    new_pool = spell(change, SourceLine(line.file, top.lineno), CUPY, "new_pool")
    draft.before(top, f"{pool} = {new_pool}")
    wrap(change, line, line.statements, spell(change, line, CUPY, "using_pool", pool=pool))
    return change


def _line_dropping(code: UserCode, allocation: int) -> SourceLine:
    lease = code.program.allocations[allocation].lease
    if not (lease and lease.drop):
        raise NoEdit
    return code.line_at(lease.drop.site)


def _keeping(program: Program, allocation: int) -> str:
    users = "a graph" if program.uses_torch else "a graph or a pointer"
    return f"Keep {array_name(program, allocation)} alive for as long as {users} uses its memory."
