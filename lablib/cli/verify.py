"""Hold the checker, the C++ export and the stand-ins for CuPy and PyTorch against the GPU."""

import argparse
from functools import partial

from lablib.recordings import measuring
from lablib.tables import render
from streamsan.units import whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--programs",
        type=int,
        default=1000,
        metavar="N",
        help="how many random programs (default: 1000); at most 300 more in each of CuPy "
        "and PyTorch",
    )
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed")


def run(options: argparse.Namespace) -> int:
    """Fails if a program called safe goes wrong, or if two things that must agree do not."""
    from lablib.classroom import recorder
    from lablib.cli.validation.fuzz import fuzz
    from lablib.cli.validation.native import can_run_here, compare_exports
    from streamsan.validation import addresses, stand_in
    from streamsan.validation.libraries import LIBRARIES

    measuring.this_machine()  # With no GPU, say so before making the programs.
    count = whole_number(options.programs, "--programs", "1000")
    report = fuzz(count, options.seed)
    print(render(report), end="\n\n", flush=True)

    requests = recorder.all_requests(options.course.labs()).values()
    programs = [request.program for _, request in requests if request.program is not None]
    rows = compare_exports([program for program in programs if can_run_here(program)])
    agreeing = sum(row["agree"] for row in rows)
    print(f"Wrong trials of the labs' programs, or what stopped them:\n{render(rows)}")
    print(f"The runner and the exported C++ agree on {agreeing} of {len(rows)} programs.")
    if skipped := len(programs) - len(rows):
        print(f"{skipped} more need a feature that this machine lacks.")
    failed = bool(report["safe_seeds_that_went_wrong"]) or agreeing < len(rows)
    for library in LIBRARIES:
        for verify in (partial(stand_in.verify, render=render), addresses.verify):
            with measuring.gpu_turn():
                text, holds = verify(library, count, options.seed)
            print(f"\n{text}", flush=True)
            failed |= not holds
    return int(failed)
