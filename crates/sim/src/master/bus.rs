//! Stands in for a master's nats-server.

use std::sync::Arc;

use brine_jobflow::Bus;
use brine_jobflow::dispatch::BusEvent;
use brine_protocol::login::BusAccess;
use brine_protocol::{Address, FleetPath, SessionId};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::Node;
use crate::checker;
use crate::machine::Machine;
use crate::network::{self, Pipe};

/// What a minion gets from the bus.
#[derive(Clone)]
pub(crate) enum Frame {
    Direct(Vec<u8>),
    Broadcast(Arc<[u8]>),
}

pub(crate) struct Server {
    node: Arc<Node>,
    /// `None` tells the master that the bus has died.
    events: mpsc::UnboundedSender<Option<BusEvent>>,
    /// In the order of their grants. Session ids are not seeded, so nothing may be sorted by them.
    clients: Mutex<Vec<Client>>,
}

struct Client {
    session: SessionId,
    minion: FleetPath,
    /// `None` until the minion connects.
    pipe: Option<Pipe<Frame>>,
}

/// The master's connection to its bus.
pub(super) struct Connection {
    server: Arc<Server>,
    events: mpsc::UnboundedReceiver<Option<BusEvent>>,
}

pub(super) struct Died;

impl Server {
    pub(super) fn start(node: Arc<Node>) -> (Arc<Self>, Connection) {
        let (sender, events) = mpsc::unbounded_channel();
        let server = Arc::new(Self {
            node,
            events: sender,
            clients: Mutex::default(),
        });
        (server.clone(), Connection { server, events })
    }

    pub(crate) fn stop(&self) {
        self.clients.lock().clear();
        let _ = self.events.send(None);
    }

    /// `None` if the session has no credential that is good here.
    pub(crate) fn connect(
        self: &Arc<Self>,
        session: SessionId,
        from: &Arc<Machine>,
    ) -> Option<(Pipe<Vec<u8>>, mpsc::UnboundedReceiver<Frame>)> {
        let mut clients = self.clients.lock();
        let client = clients
            .iter_mut()
            .find(|client| client.session == session)?;
        let (down, frames) = network::channel(&self.node.machine, from);
        client.pipe = Some(down);
        let server = self.clone();
        let up = Pipe::new(from, &self.node.machine, move |message| {
            server.receive(session, message)
        });
        Some((up, frames))
    }

    fn receive(&self, session: SessionId, message: Option<Vec<u8>>) {
        let mut clients = self.clients.lock();
        let Some(index) = clients.iter().position(|client| client.session == session) else {
            return;
        };
        let _ = self.events.send(Some(match message {
            Some(sealed) => BusEvent::Message(session, sealed.into()),
            None => BusEvent::Disconnected(clients.remove(index).session),
        }));
    }
}

impl Bus for Connection {
    type Error = Died;

    async fn next(&mut self) -> Result<BusEvent, Died> {
        self.events.recv().await.flatten().ok_or(Died)
    }

    fn waiting(&mut self) -> Option<BusEvent> {
        let event = self.events.try_recv().ok()?;
        if event.is_none() {
            self.events.close();
        }
        event
    }

    async fn publish(&mut self, to: Option<SessionId>, payload: Vec<u8>) -> Result<(), Died> {
        checker::published_on_bus(&self.server.node, to, &payload);
        let frame = match to {
            Some(_) => Frame::Direct(payload),
            None => Frame::Broadcast(payload.into()),
        };
        let clients = self.server.clients.lock();
        let meant = clients
            .iter()
            .filter(|client| to.is_none_or(|to| to == client.session));
        for pipe in meant.filter_map(|client| client.pipe.as_ref()) {
            pipe.send_unreliably(frame.clone());
        }
        Ok(())
    }

    async fn mark(&mut self, mark: u64) -> Result<(), Died> {
        let sent = self.server.events.send(Some(BusEvent::Mark(mark)));
        sent.map_err(|_| Died)
    }

    fn grant(&self, minion: &FleetPath, session: SessionId) -> BusAccess {
        self.server.clients.lock().push(Client {
            session,
            minion: minion.clone(),
            pipe: None,
        });
        BusAccess {
            address: Address {
                host: self.server.node.machine.name.clone(),
                port: 4505,
            },
            certificate: String::new(),
            token: String::new(),
            client_certificate: String::new(),
        }
    }

    fn revoke(&self, minion: &FleetPath) {
        if self.server.node.tier.buses_revoke {
            self.server
                .clients
                .lock()
                .retain(|client| client.minion != *minion);
        }
    }
}
