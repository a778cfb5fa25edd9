//! Spreads small jobs over threads, and gives their results back in the order of the jobs.

use std::{
    collections::VecDeque,
    mem, panic,
    sync::mpsc,
    thread::{self, JoinHandle},
};

/// The bytes of jobs that are worth a thread. With one such batch for each thread, this bounds the memory.
const BATCH: usize = 512 << 10;
/// What a job and its result take beside the job's bytes, so that a batch of empty jobs is bounded too.
const OVERHEAD: usize = 512;

/// An ordered map over threads, which starts no thread until a batch is full.
pub struct ParallelMap<J, R> {
    work: fn(J) -> R,
    threads: usize,
    batch: Vec<J>,
    bytes: usize,
    /// The threads at work, oldest first.
    running: VecDeque<JoinHandle<Vec<R>>>,
}

impl<J: Send + 'static, R: Send + 'static> ParallelMap<J, R> {
    pub fn new(threads: usize, work: fn(J) -> R) -> Self {
        Self { work, threads, batch: Vec::new(), bytes: 0, running: VecDeque::new() }
    }

    /// Gives `take` the results of earlier jobs, if it has to wait for them.
    pub fn add(&mut self, job: J, bytes: usize, take: impl FnMut(R)) {
        self.batch.push(job);
        self.bytes += bytes + OVERHEAD;
        if self.threads < 2 || bytes > BATCH {
            // No two large jobs are ever in memory at once.
            self.finish(take);
        } else if self.bytes >= BATCH {
            self.spawn_batch(take);
        }
    }

    /// Gives `take` all results that are still due.
    pub fn finish(&mut self, mut take: impl FnMut(R)) {
        while let Some(thread) = self.running.pop_front() {
            results(thread).into_iter().for_each(&mut take);
        }
        self.batch.drain(..).map(self.work).for_each(take);
        self.bytes = 0;
    }

    fn spawn_batch(&mut self, take: impl FnMut(R)) {
        let work = self.work;
        let (sender, receiver) = mpsc::sync_channel::<Vec<J>>(1);
        let Ok(thread) = thread::Builder::new().spawn(move || receiver.iter().flatten().map(work).collect()) else {
            return self.finish(take);
        };
        sender.send(mem::take(&mut self.batch)).expect("the thread waits for its batch");
        drop(sender);
        self.bytes = 0;
        self.running.push_back(thread);
        if self.running.len() > self.threads {
            self.running.pop_front().into_iter().flat_map(results).for_each(take);
        }
    }
}

fn results<R>(thread: JoinHandle<Vec<R>>) -> Vec<R> {
    thread.join().unwrap_or_else(|cause| panic::resume_unwind(cause))
}

impl<J, R> Drop for ParallelMap<J, R> {
    fn drop(&mut self) {
        self.running.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_result_comes_once_and_in_order_and_few_jobs_are_ever_out() {
        let here = thread::current().id();
        for threads in [1, 2, 8] {
            let mut parallel_map = ParallelMap::new(threads, |job| (job, thread::current().id()));
            let mut done = Vec::new();
            for job in 0..30_000 {
                let is_large = job == 20_000;
                parallel_map.add(job, if is_large { BATCH + 1 } else { 0 }, |result| done.push(result));
                let out = job + 1 - done.len();
                assert!(out <= if is_large { 0 } else { (threads + 1) * BATCH / OVERHEAD }, "{out} at {job}");
            }
            parallel_map.finish(|result| done.push(result));
            assert!(done.iter().map(|(job, _)| *job).eq(0..30_000));
            assert_eq!(done.iter().any(|(_, thread)| *thread != here), threads > 1);
        }
    }
}
