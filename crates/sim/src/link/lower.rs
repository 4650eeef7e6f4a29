//! The lower master's end of a link.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use brine_jobflow::Cluster;
use brine_jobflow::feeds::{MAJORITY_LIMIT, Scope};
use brine_jobflow::jobs::Responder;
use brine_protocol::access::Realm;
use brine_protocol::branch::{Down, Question, QuestionId, Relayed, Up};
use futures_util::future::join;
use tokio::sync::mpsc;

use super::silence_limit;
use crate::master::Running;
use crate::network::Pipe;
use crate::operator::{Operator, last_response};

const RETRY_PAUSE: Duration = Duration::from_millis(200);

pub(super) async fn serve(
    master: &Arc<Running>,
    up: Pipe<Up>,
    from_above: mpsc::UnboundedReceiver<Down>,
) {
    let up = Arc::new(up);
    tokio::select! {
        biased;
        _ = read(master, &up, from_above) => {}
        () = send_roster(master, &up) => {}
    }
}

async fn read(
    master: &Arc<Running>,
    up: &Arc<Pipe<Up>>,
    mut from_above: mpsc::UnboundedReceiver<Down>,
) -> Option<()> {
    let (node, tasks) = (&master.node, &master.tasks);
    let mut open = BTreeMap::new();
    loop {
        match tasks
            .timeout(silence_limit(&node.tier), from_above.recv())
            .await??
        {
            // The syndic leaves an unfit master, and looks for another.
            Down::Pulse { is_fit: false, .. } | Down::Refused(_) => return None,
            Down::Pulse { clock: echo, .. } => up.send(Up::Pulse {
                echo,
                clock: tasks.now(),
                has_quorum: node.is_fit(),
                level: node.level(),
            }),
            Down::Ask(id, Question::Follow(relayed)) => {
                open.insert(
                    id,
                    tasks.spawn(answer(master.clone(), up.clone(), id, relayed)),
                );
            }
            Down::Ask(_, question) => panic!("no operator here asks {question:?}"),
            Down::Part(_) => panic!("the upper end sends whole messages"),
            Down::Cancel(id) => drop(open.remove(&id)),
        }
    }
}

async fn answer(master: Arc<Running>, up: Arc<Pipe<Up>>, id: QuestionId, relayed: Relayed) {
    let (responder, mut responses) = Responder::new();
    let follow = async move {
        let operator = Operator::new(Realm::Above, &relayed.who);
        let followed = master
            .jobs
            .follow_from_above(&operator, relayed, &responder)
            .await;
        let _ = responder.tell(last_response(followed)).await;
    };
    let pass_on = async {
        while let Some(response) = responses.recv().await {
            up.send(Up::Answer(id, response));
        }
    };
    join(follow, pass_on).await;
}

async fn send_roster(master: &Running, up: &Pipe<Up>) {
    let (node, feeds) = (&master.node, &master.feeds);
    while !node.confirm_current().await
        || !feeds
            .catch_up(Scope::Roster, MAJORITY_LIMIT)
            .await
            .unwrap_or(false)
    {
        master.tasks.sleep(RETRY_PAUSE).await;
    }
    let (mut keys, mut entries) = (node.ledger().watch(), feeds.roster().watch());
    loop {
        let listings = feeds.whole_roster().listings.into_iter();
        up.send(Up::Roster {
            changes: listings
                .map(|(path, listing)| (path, Some(listing)))
                .collect(),
            is_last: true,
        });
        tokio::select! {
            biased;
            _ = keys.changed() => {}
            _ = entries.changed() => {}
        }
    }
}
