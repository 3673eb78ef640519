"""Faults from public bug reports, and their repairs. `# A` and `# B` mark the two lines."""

from pathlib import Path

import pytest

import lablib
from streamsan.trace import versions
from streamsan.trace.run import trace_script

SCRIPTS = Path(__file__).parent / "scripts"
FAULTS = {
    "both_dlpack_capsule_bad": "race",
    "cupy_kernel_self_test_bad": "race",
    "cupy_ndimage_bad": "race",
    "cupy_ptds_threads_bad": "race",
    "torch_data_parallel_bad": "race",
    "torch_exec_config_bad": "race",
    "torch_shm_register_bad": "race",
    "cupy_callback_result_bad": "incomplete",
    "cupy_fft_plan_cache_bad": "race",
    "cupy_fuse_graph_bad": "lifetime",
    "cupy_pool_merge_bad": "lifetime",
    "cupy_sort_workspace_bad": "lifetime",
    "torch_empty_cache_split_bad": "lifetime",
    "torch_external_null_bad": "race",
    "torch_index_put_bad": "race",
    "torch_poll_timeout_bad": "race",
    "torch_record_own_stream_bad": "lifetime",
    "torch_safetensors_bad": "incomplete",
    "torch_second_mapping_bad": "race",
    "torch_stream_per_batch_bad": "lifetime",
    "torch_to_thread_bad": "race",
    "cupy_dropped_pinned_bad": "lifetime",
    "cupy_graph_input_bad": "lifetime",
    "cupy_pinned_refill_bad": "race",
    "cupy_pool_reuse_bad": "lifetime",
    "torch_early_read_bad": "race",
    "torch_graph_output_bad": "race",
    "torch_offload_bad": "lifetime",
    "torch_prefetcher_bad": "lifetime",
    "torch_thread_stream_bad": "race",
}
OTHER_LINES = {"cupy_fft_plan_cache_bad": {17}, "cupy_fuse_graph_bad": {20, 21}}
"""Both transforms are made by one line, and the overwritten array is named where it is read."""


@pytest.mark.parametrize("path", sorted(SCRIPTS.glob("*.py")), ids=lambda path: path.stem)
def test_a_script_gets_its_verdict_and_its_lines(path, capsys):
    for package in {"torch", "safetensors"} & set(path.stem.replace("both", "torch").split("_")):
        pytest.importorskip(package)
    program, error, _ = trace_script(path, [])
    report = lablib.check(program)
    lines = enumerate(path.read_text().splitlines(), 1)
    marked = {number for number, line in lines if line.endswith(("# A", "# B"))}
    expected = FAULTS.get(path.stem, "safe")
    if path.stem == "torch_external_null_bad" and not versions.is_measured():
        assert [gap.reason[:17] for gap in program.gaps] == ["ExternalStream(0)"]
        return
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert (error, last_line, report.verdict) == (None, "ok", expected)
    if expected == "incomplete":
        assert {gap.site.line for gap in program.gaps} <= marked
        return
    assert bool(program.gaps) == (path.stem == "torch_second_mapping_bad")  # It opens the file.
    named = [set(finding.lines) for finding in report.findings]
    if path.stem == "torch_graph_output_bad":  # Its two streams also race on the graph's input.
        assert marked in named
    else:
        assert set().union(*named) == OTHER_LINES.get(path.stem, marked)
