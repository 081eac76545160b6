//! Framing throughput: splitting, and splitting plus routing, beside the usual ways to do each.

mod corpus;

use std::hint::black_box;
use std::time::Duration;

use corpus::{Reads, WORKLOADS, generate, read_until, reads, route, route_with_serde, split};
use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use forkline::frame::Splitter;

fn framing(criterion: &mut Criterion) {
    for workload in WORKLOADS {
        let corpus = generate(workload);
        let (mut splitter, mut line) = (Splitter::new(), Vec::new());
        let mut compare = |job: &str,
                           peer: &str,
                           ours: &mut dyn FnMut() -> usize,
                           theirs: &mut dyn FnMut() -> usize| {
            assert_eq!(ours(), theirs(), "{job}/{workload}");
            let mut group = criterion.benchmark_group(job);
            group
                .throughput(Throughput::Bytes(corpus.len() as u64))
                .sampling_mode(SamplingMode::Flat);
            group.bench_function(BenchmarkId::new("forkline", workload), |bencher| {
                bencher.iter(&mut *ours)
            });
            group.bench_function(BenchmarkId::new(peer, workload), |bencher| {
                bencher.iter(&mut *theirs)
            });
        };
        let mut other = Splitter::new();
        compare(
            "split",
            "read_until",
            &mut || split(&mut splitter, reads(&corpus), |line| black_box(line).len()),
            &mut || read_until(&mut line, reads(&corpus)),
        );
        compare(
            "route",
            "serde_raw",
            &mut || split(&mut splitter, reads(&corpus), route),
            &mut || split(&mut other, reads(&corpus), route_with_serde),
        );
    }
}

/// One long line in 1 KiB reads, split and routed. Ten times the size should cost ten times the time.
///
/// glibc recycles the smaller buffer but maps fresh pages for the larger. Run with
/// `MALLOC_MMAP_THRESHOLD_=131072` to give both fresh pages.
fn long_line(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("long_line");
    for mebibytes in [6, 60] {
        let line = format!(
            "{{\"jsonrpc\":\"2.0\",\"result\":[\"{}\"],\"id\":1}}\n",
            "x".repeat(mebibytes << 20)
        );
        group.throughput(Throughput::Bytes(line.len() as u64)).sampling_mode(SamplingMode::Flat);
        group.bench_function(BenchmarkId::new("forkline", format!("{mebibytes}MiB")), |bencher| {
            bencher.iter(|| {
                split(&mut Splitter::new(), Reads { rest: line.as_bytes(), size: 1024 }, route)
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(20).warm_up_time(Duration::from_millis(300)).measurement_time(Duration::from_millis(1500)).nresamples(5000);
    targets = framing, long_line
}
criterion_main!(benches);
