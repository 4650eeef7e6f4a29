//! Samples the masters' status, and reads the minions' logs and their records of started jobs.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use brine_checker::{Login, Run};
use parking_lot::Mutex;

use super::operator::Operator;
use super::workload::Workers;
use crate::Daemon;

const SAMPLE_EVERY: Duration = Duration::from_millis(700);
const READ_EVERY: Duration = Duration::from_millis(50);

/// A machine that keeps a thread waiting for this long can cause an election all by itself.
const STALL: Duration = Duration::from_millis(500);

pub(super) struct Watch {
    operator: Arc<Operator>,
    traces: Mutex<Vec<Traces>>,
}

struct Traces {
    minion: String,
    runs: Tail,
    console: Tail,
}

/// The file to which each job adds its number. No fault touches it, so it shows every start.
pub(super) fn runs_file(minion: &Daemon) -> PathBuf {
    minion.dir.join("runs")
}

impl Watch {
    pub(super) fn start<'a>(
        workers: &mut Workers,
        operator: &Arc<Operator>,
        minions: impl Iterator<Item = &'a Daemon>,
    ) -> anyhow::Result<Arc<Self>> {
        let open = |minion: &Daemon| {
            File::create(runs_file(minion))?;
            anyhow::Ok(Traces {
                minion: minion.name.clone(),
                runs: Tail::open(runs_file(minion))?,
                console: Tail::open(minion.console_file())?,
            })
        };
        let watch = Arc::new(Self {
            operator: operator.clone(),
            traces: Mutex::new(minions.map(open).collect::<Result<_, _>>()?),
        });
        for master in 0..operator.desks.len() {
            let operator = operator.clone();
            workers.repeat(move || {
                let began = Instant::now();
                operator.sample(master);
                SAMPLE_EVERY.saturating_sub(began.elapsed())
            });
        }
        let (reader, mut last) = (watch.clone(), Instant::now());
        workers.repeat(move || {
            if std::mem::replace(&mut last, Instant::now()).elapsed() > STALL {
                let now = reader.operator.now();
                reader.operator.history.lock().stalls.push(now);
            }
            reader.read();
            READ_EVERY
        });
        Ok(watch)
    }

    /// Brings the history up to date.
    pub(super) fn read(&self) {
        for traces in self.traces.lock().iter_mut() {
            let (runs, said) = (traces.runs.lines(), traces.console.lines());
            let (seen, mut history) = (self.operator.now(), self.operator.history.lock());
            history.runs.extend(runs.iter().map(|line| Run {
                // No job has the number 0, so the checker objects to a line that makes no sense.
                job: line.trim().parse().unwrap_or(0),
                minion: traces.minion.clone(),
                seen,
            }));
            history.logins.extend(said.iter().filter_map(|line| {
                let (host, _) = line.split_once("logged in at ")?.1.split_once(':')?;
                Some(Login {
                    minion: traces.minion.clone(),
                    master: self.operator.names.get(host)?.clone(),
                    seen,
                })
            }));
        }
    }
}

/// Reads a file as it grows.
struct Tail {
    file: BufReader<File>,
    unfinished: Vec<u8>,
}

impl Tail {
    fn open(path: PathBuf) -> std::io::Result<Self> {
        Ok(Self {
            file: BufReader::new(File::open(path)?),
            unfinished: Vec::new(),
        })
    }

    fn lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        while self.file.read_until(b'\n', &mut self.unfinished).is_ok()
            && self.unfinished.ends_with(b"\n")
        {
            lines.push(String::from_utf8_lossy(&self.unfinished).into_owned());
            self.unfinished.clear();
        }
        lines
    }
}
