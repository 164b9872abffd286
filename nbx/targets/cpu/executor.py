"""The native loop that follows a plan, so that a step costs nanoseconds and not microseconds.

The calling thread leads: it takes each step in turn, and posts the large ones on a board. Workers
watch the board and join in. The leader never waits for a worker that has not joined, so a slow or
absent worker only makes a run take longer.

A kernel's tasks are cut into a range for each thread. It starts with its own, so that the steps of
a time loop find their data in its cache, and then helps with the others.
"""

import ctypes
import functools
import platform
import sys
from collections.abc import Callable
from typing import NamedTuple

from nbx.internals import python
from nbx.targets.llvm.host import load_for_host

# The words of one run's frame. The counters of the ranges of tasks have a cache line to themselves.
NEXT_TASK, STOP, SCRATCH, SCRATCH_BYTES, FIRST_SLOT = 0, 8, 9, 10, 11
RANGES = STOP - NEXT_TASK
# The words of the board. Workers write only to INSIDE.
ROUND, JOB, FRAME, LEADING, INSIDE, BOARD_WORDS = 0, 1, 2, 3, 16, 32

# A step is a kernel, how many threads it wants, the place of the next step, the number of ranges,
# of tasks in a claim and of tasks in all, and the kernel's words.
# A jump has no kernel: it is 0, where to go if its flag is false, where if true, and the flag's
# slot and offset, and the work of the loop that it closes. Places count words. One that is
# negative, as END is, is left to the caller.
END = -1
# The leader also returns once loops have done this much work, so that Python can see Ctrl-C.
_FUEL = 1 << 26

# A run on one thread that needs no more than this is set up natively.
STACK_BYTES, STACK_ARRAYS = 32 << 10, 64
# In words. A tuple's first field is its length, and an array's is the address of its data.
_FIRST_FIELD, _FIRST_ITEM = python.FIRST_FIELD // 8, python.FIRST_ITEM // 8

# A worker goes back to sleep after this many yields with no leader, about a tenth of a millisecond.
_MOST_IDLE_YIELDS = 64

# A core may have a second hardware thread, which a busy loop with no pause would slow down.
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_PAUSE, _LOOKS = ("call void @llvm.x86.sse2.pause()", 64) if _IS_X86 else ("", 4096)

_SOURCE = f"""
{"declare void @llvm.x86.sse2.pause()" if _IS_X86 else ""}
declare i64 @llvm.smin.i64(i64, i64)

define internal ptr @at(ptr %words, i64 %n) alwaysinline {{
  %place = getelementptr i64, ptr %words, i64 %n
  ret ptr %place
}}

define internal i64 @get(ptr %words, i64 %n) alwaysinline {{
  %place = call ptr @at(ptr %words, i64 %n)
  %word = load atomic i64, ptr %place seq_cst, align 8
  ret i64 %word
}}

define internal void @put(ptr %words, i64 %n, i64 %word) alwaysinline {{
  %place = call ptr @at(ptr %words, i64 %n)
  store atomic i64 %word, ptr %place seq_cst, align 8
  ret void
}}

define internal void @add(ptr %words, i64 %n, i64 %amount) alwaysinline {{
  %place = call ptr @at(ptr %words, i64 %n)
  atomicrmw add ptr %place, i64 %amount seq_cst
  ret void
}}

; Watches a word for a moment. If it stays equal, or unequal, to a value, offers the core to others.
define internal void @spin(ptr %board, i64 %n, i64 %value, i1 %equal, ptr %yield) {{
entry:
  br label %look
look:
  %looks = phi i64 [0, %entry], [%more, %same]
  %word = call i64 @get(ptr %board, i64 %n)
  %is_equal = icmp eq i64 %word, %value
  %unchanged = icmp eq i1 %is_equal, %equal
  br i1 %unchanged, label %same, label %done
same:
  {_PAUSE}
  %more = add i64 %looks, 1
  %has_spun = icmp eq i64 %more, {_LOOKS}
  br i1 %has_spun, label %rest, label %look
rest:
  call i32 %yield()
  br label %done
done:
  ret void
}}

define internal void @work(ptr %step, ptr %frame, i64 %worker) {{
entry:
  %kernel = load ptr, ptr %step
  %ranges = call i64 @get(ptr %step, i64 3)
  %claim = call i64 @get(ptr %step, i64 4)
  %tasks = call i64 @get(ptr %step, i64 5)
  %words = call ptr @at(ptr %step, i64 6)
  %first = call i64 @get(ptr %frame, i64 {SCRATCH})
  %bytes = call i64 @get(ptr %frame, i64 {SCRATCH_BYTES})
  %offset = mul i64 %worker, %bytes
  %address = add i64 %first, %offset
  %scratch = inttoptr i64 %address to ptr
  %is_alone = icmp eq i64 %ranges, 1
  %takes_all = icmp uge i64 %claim, %tasks
  %is_whole = and i1 %is_alone, %takes_all
  br i1 %is_whole, label %whole, label %cut
whole:
  call void %kernel(ptr %frame, ptr %words, ptr %scratch, i64 0, i64 %tasks)
  ret void
cut:
  %spare = sub i64 %ranges, 1
  %padded = add i64 %tasks, %spare
  %each = udiv i64 %padded, %ranges
  br label %range
range:
  %turn = phi i64 [0, %cut], [%following, %spent]
  %shifted = add i64 %worker, %turn
  %number = urem i64 %shifted, %ranges
  %counters = call ptr @at(ptr %frame, i64 {NEXT_TASK})
  %counter = call ptr @at(ptr %counters, i64 %number)
  %low = mul i64 %number, %each
  %high = add i64 %low, %each
  %end = call i64 @llvm.smin.i64(i64 %high, i64 %tasks)
  br label %ask
ask:
  %taken = atomicrmw add ptr %counter, i64 %claim monotonic
  %start = add i64 %low, %taken
  %has_tasks = icmp slt i64 %start, %end
  %signal = call i64 @get(ptr %frame, i64 {STOP})
  %may_go_on = icmp eq i64 %signal, 0
  %is_claimed = and i1 %has_tasks, %may_go_on
  br i1 %is_claimed, label %run, label %spent
run:
  %past = add i64 %start, %claim
  %stop = call i64 @llvm.smin.i64(i64 %past, i64 %end)
  call void %kernel(ptr %frame, ptr %words, ptr %scratch, i64 %start, i64 %stop)
  br label %ask
spent:
  %following = add i64 %turn, 1
  %has_more = icmp ult i64 %following, %ranges
  br i1 %has_more, label %range, label %done
done:
  ret void
}}

define internal void @share(ptr %step, ptr %frame, ptr %board, ptr %yield) {{
entry:
  %job = ptrtoint ptr %step to i64
  call void @put(ptr %board, i64 {JOB}, i64 %job)
  call void @add(ptr %board, i64 {ROUND}, i64 1)
  call void @work(ptr %step, ptr %frame, i64 0)
  call void @put(ptr %board, i64 {JOB}, i64 0)
  br label %wait
wait:
  call void @spin(ptr %board, i64 {INSIDE}, i64 0, i1 false, ptr %yield)
  %inside = call i64 @get(ptr %board, i64 {INSIDE})
  %alone = icmp eq i64 %inside, 0
  br i1 %alone, label %done, label %wait
done:
  ret void
}}

; Takes one step, and gives the place of the next.
define internal i64 @take(ptr %step, ptr %frame, ptr %board, ptr %yield, ptr %fuel) {{
entry:
  %kernel = load ptr, ptr %step
  %second = call i64 @get(ptr %step, i64 1)
  %next = call i64 @get(ptr %step, i64 2)
  %is_jump = icmp eq ptr %kernel, null
  br i1 %is_jump, label %jump, label %call
jump:
  %slot = call i64 @get(ptr %step, i64 3)
  %base = call i64 @get(ptr %frame, i64 %slot)
  %offset = call i64 @get(ptr %step, i64 4)
  %address = add i64 %base, %offset
  %pointer = inttoptr i64 %address to ptr
  %flag = load i8, ptr %pointer
  %is_set = icmp ne i8 %flag, 0
  %chosen = select i1 %is_set, i64 %next, i64 %second
  %work = call i64 @get(ptr %step, i64 5)
  %before = load i64, ptr %fuel
  %after = sub i64 %before, %work
  store i64 %after, ptr %fuel
  ret i64 %chosen
call:
  %counter = call ptr @at(ptr %frame, i64 {NEXT_TASK})
  store <{RANGES} x i64> zeroinitializer, ptr %counter, align 8
  %is_large = icmp ugt i64 %second, 1
  %has_help = icmp ne ptr %board, null
  %is_shared = and i1 %is_large, %has_help
  br i1 %is_shared, label %together, label %alone
together:
  call void @share(ptr %step, ptr %frame, ptr %board, ptr %yield)
  ret i64 %next
alone:
  call void @work(ptr %step, ptr %frame, i64 0)
  ret i64 %next
}}

define i64 @nbx_lead(ptr %steps, i64 %start, ptr %frame, ptr %board, ptr %yield) {{
entry:
  %fuel = alloca i64
  store i64 {_FUEL}, ptr %fuel
  br label %loop
loop:
  %place = phi i64 [%start, %entry], [%next, %loop]
  %step = call ptr @at(ptr %steps, i64 %place)
  %next = call i64 @take(ptr %step, ptr %frame, ptr %board, ptr %yield, ptr %fuel)
  %stop = call i64 @get(ptr %frame, i64 {STOP})
  %is_stopped = icmp ne i64 %stop, 0
  %is_last = icmp slt i64 %next, 0
  %left = load i64, ptr %fuel
  %is_spent = icmp slt i64 %left, 0
  %must_pause = or i1 %is_stopped, %is_spent
  %is_over = or i1 %must_pause, %is_last
  br i1 %is_over, label %done, label %loop
done:
  ret i64 %next
}}

; Takes a tuple of the arrays and a table's header: the place of its steps, and where its scratch
; starts. The frame and the arena are on the stack.
define void @nbx_enter(ptr %header, ptr %arrays) {{
entry:
  %arena = alloca [{STACK_BYTES} x i8], align 64
  %frame = alloca [{FIRST_SLOT + 1 + STACK_ARRAYS} x i64], align 64
  %start = ptrtoint ptr %arena to i64
  %offset = call i64 @get(ptr %header, i64 1)
  %scratch = add i64 %start, %offset
  %facts = call ptr @at(ptr %frame, i64 {STOP})
  store <4 x i64> zeroinitializer, ptr %facts, align 8
  %scratch_place = call ptr @at(ptr %frame, i64 {SCRATCH})
  store i64 %scratch, ptr %scratch_place
  %slots = call ptr @at(ptr %frame, i64 {FIRST_SLOT})
  store i64 %start, ptr %slots
  %count = call i64 @get(ptr %arrays, i64 {_FIRST_FIELD})
  %items = call ptr @at(ptr %arrays, i64 {_FIRST_ITEM})
  br label %next
next:
  %n = phi i64 [0, %entry], [%following, %array]
  %is_done = icmp eq i64 %n, %count
  br i1 %is_done, label %run, label %array
array:
  %item = call ptr @at(ptr %items, i64 %n)
  %object = load ptr, ptr %item
  %data = call i64 @get(ptr %object, i64 {_FIRST_FIELD})
  %following = add i64 %n, 1
  %slot = call ptr @at(ptr %slots, i64 %following)
  store i64 %data, ptr %slot
  br label %next
run:
  %steps = load ptr, ptr %header
  call i64 @nbx_lead(ptr %steps, i64 0, ptr %frame, ptr null, ptr null)
  ret void
}}

; A worker counts itself in before it reads the job, so the leader cannot miss it.
define internal void @join(ptr %board, i64 %worker) {{
entry:
  call void @add(ptr %board, i64 {INSIDE}, i64 1)
  %job = call i64 @get(ptr %board, i64 {JOB})
  %step = inttoptr i64 %job to ptr
  %is_open = icmp ne i64 %job, 0
  br i1 %is_open, label %open, label %leave
open:
  %threads = call i64 @get(ptr %step, i64 1)
  %is_wanted = icmp ult i64 %worker, %threads
  br i1 %is_wanted, label %wanted, label %leave
wanted:
  %address = call i64 @get(ptr %board, i64 {FRAME})
  %frame = inttoptr i64 %address to ptr
  call void @work(ptr %step, ptr %frame, i64 %worker)
  br label %leave
leave:
  call void @add(ptr %board, i64 {INSIDE}, i64 -1)
  ret void
}}

define void @nbx_serve(ptr %board, i64 %worker, ptr %yield) {{
entry:
  br label %look
look:
  %seen = phi i64 [-1, %entry], [%round, %fresh], [%seen, %stale]
  %idle = phi i64 [0, %entry], [0, %fresh], [%waited, %stale]
  %round = call i64 @get(ptr %board, i64 {ROUND})
  %is_new = icmp ne i64 %round, %seen
  br i1 %is_new, label %fresh, label %stale
fresh:
  call void @join(ptr %board, i64 %worker)
  br label %look
stale:
  call void @spin(ptr %board, i64 {ROUND}, i64 %seen, i1 true, ptr %yield)
  %leading = call i64 @get(ptr %board, i64 {LEADING})
  %is_led = icmp ne i64 %leading, 0
  %longer = add i64 %idle, 1
  %waited = select i1 %is_led, i64 0, i64 %longer
  %is_idle = icmp ugt i64 %waited, {_MOST_IDLE_YIELDS}
  br i1 %is_idle, label %done, label %look
done:
  ret void
}}
"""


class Executor(NamedTuple):
    """`enter`, `lead(steps, place, frame, board, yield_)` and `serve(board, worker, yield_)`.

    Each releases the GIL.
    """

    enter: Callable[..., None]
    lead: Callable[..., int]
    serve: Callable[..., None]
    yield_: int
    code: object


@functools.cache
def executor() -> Executor:
    enter, lead, serve = load_for_host(
        _SOURCE, lambda: _SOURCE, "nbx_enter", "nbx_lead", "nbx_serve"
    )
    pointer, word = ctypes.c_void_p, ctypes.c_int64
    if sys.platform == "win32":
        yield_ = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_ = ctypes.CDLL(None).sched_yield
    return Executor(
        ctypes.CFUNCTYPE(None, pointer, ctypes.py_object)(enter.address),
        ctypes.CFUNCTYPE(word, pointer, word, pointer, pointer, pointer)(lead.address),
        ctypes.CFUNCTYPE(None, pointer, word, pointer)(serve.address),
        ctypes.cast(yield_, pointer).value or 0,
        lead,
    )
