"""The known readers: plugins from the entry-point group `tracemerge.sources`, then our own."""

from functools import cache

from tracemerge.timeline.plugins import Registry

from .reader import Reader

# The first reader that detects a file gets it, so a format comes before one that it is a special case of.
_BUILT_IN = (
    "tracemerge.sources.clock_samples:ClockSamplesReader",
    "tracemerge.sources.program:ProgramReader",
    "tracemerge.sources.parquet:ParquetReader",
    "tracemerge.sources.xplane:XplaneReader",
    "tracemerge.sources.vulkan:VulkanReader",
    "tracemerge.sources.perfetto:PerfettoReader",
    "tracemerge.sources.iree:IreeReader",
    "tracemerge.sources.api_dump:ApiDumpReader",
    "tracemerge.sources.att:AttReader",
    "tracemerge.sources.rocprofv3:Rocprofv3Reader",
    "tracemerge.sources.nsys:NsysReader",
    "tracemerge.sources.chrome:ChromeReader",
    "tracemerge.sources.xdna:XdnaReader",
    "tracemerge.sources.xdna:DeviceProfileReader",
    "tracemerge.sources.xdna:RecordTimerReader",
    "tracemerge.sources.xrt:XrtReader",
    "tracemerge.sources.ftrace:FtraceReader",
    "tracemerge.sources.telemetry:TelemetryReader",
    "tracemerge.sources.strace:StraceReader",
    "tracemerge.sources.table:TableReader",
    "tracemerge.sources.text_log:StampedLogReader",
    "tracemerge.sources.text_log:ZludaReader",
    "tracemerge.sources.text_log:HipReader",
    "tracemerge.sources.text_log:OrcReader",
)


@cache
def readers() -> Registry[Reader]:
    return Registry.load("tracemerge.sources", _BUILT_IN, Reader)
