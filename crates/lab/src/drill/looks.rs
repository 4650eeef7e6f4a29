//! Asks every master for keys, a job and the minions' returns, all through a drill, so that Live can
//! be judged. The workload cannot show it, as one of its commands may wait for a minute.

use std::sync::Arc;
use std::time::Duration;

use brine_checker::{Act, Command, Job, Time};

use super::answers;
use super::operator::Operator;
use super::workload::Workers;
use crate::Ran;

const PAUSE: Duration = Duration::from_secs(1);

pub(super) fn start(workers: &mut Workers, operator: &Arc<Operator>) {
    let steady = operator.history.lock().steady.clone();
    for master in 0..operator.desks.len() {
        let (at_desk, minion) = (operator.clone(), steady[master].clone());
        workers.repeat(move || {
            look(
                &at_desk,
                master,
                "brine-key",
                &["-L", "--out=json"],
                listing,
            );
            let args = ["--async", "--ttl=1", "-L", &minion, "test.ping"];
            look(&at_desk, master, "brine", &args, ping);
            PAUSE
        });
        let (at_desk, minions) = (operator.clone(), steady.join(","));
        workers.repeat(move || {
            let args = ["-t5", "--static", "--out=json", "-L", &minions, "test.ping"];
            look(&at_desk, master, "brine", &args, ping);
            PAUSE
        });
    }
}

fn look(operator: &Operator, master: usize, program: &str, args: &[&str], read: fn(&Ran) -> Act) {
    let (start, ran) = (operator.now(), operator.run(master, program, args));
    let look = Command {
        master: operator.desks[master].shell.name.clone(),
        start,
        end: operator.now(),
        act: read(&ran),
        error: answers::error(&ran),
    };
    operator.history.lock().looks.push(look);
}

fn listing(ran: &Ran) -> Act {
    Act::List(answers::keys(ran))
}

fn ping(ran: &Ran) -> Act {
    Act::Job(Job {
        number: 0,
        targets: None,
        has_effects: false,
        deadline: Time::default(),
        published: answers::published(ran),
        jid: None,
        outcomes: answers::outcomes(ran),
    })
}
