//! forkline beside its peers. Benchmarks are named GROUP/IMPLEMENTATION/WORKLOAD.

mod calls;
#[path = "../../../corpus/mod.rs"]
mod corpus;
mod framing;
mod processes;

use std::time::Duration;

use criterion::{
    BenchmarkId, Criterion, SamplingMode, Throughput, criterion_group, criterion_main,
};
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

/// An implementation's name, and one iteration of its work, which returns a checksum.
type Side<'a> = (&'a str, &'a mut dyn FnMut() -> usize);

/// Checks that all sides give the same answer, then measures them one after another.
fn compare(
    criterion: &mut Criterion,
    job: &str,
    workload: &str,
    throughput: Throughput,
    sides: &mut [Side<'_>],
) {
    let answers: Vec<usize> = sides.iter_mut().map(|(_, work)| work()).collect();
    assert!(
        answers.iter().all(|answer| *answer == answers[0] && *answer > 0),
        "{job}/{workload}: {answers:?}"
    );
    let mut group = criterion.benchmark_group(job);
    group.throughput(throughput).sampling_mode(SamplingMode::Flat);
    for (name, work) in sides {
        group.bench_function(BenchmarkId::new(*name, workload), |bencher| bencher.iter(&mut *work));
    }
}

/// Runs `work` on one core, with all the threads and processes that it starts, or else on all.
///
/// With one message in flight the two sides only take turns. Sharing a core is then fastest for
/// every implementation, and keeps the luck of the scheduler's placement out of the comparison.
fn on_cores(only_one: bool, work: impl FnOnce()) {
    let (this, mut one) = (Pid::from_raw(0), CpuSet::new());
    let all = sched_getaffinity(this).expect("an affinity");
    one.set(sched_getcpu().expect("a core")).expect("a core");
    sched_setaffinity(this, if only_one { &one } else { &all }).expect("an affinity");
    work();
    sched_setaffinity(this, &all).expect("an affinity");
}

criterion_group! {
    name = benches;
    config = Criterion::default().sample_size(60).warm_up_time(Duration::from_millis(500)).measurement_time(Duration::from_secs(3)).nresamples(5000);
    targets = framing::all, processes::round_trip, processes::stream, calls::call, calls::serve, processes::spawn
}
criterion_main!(benches);
