//! The cluster's events, as they happen.

use brine_protocol::Value;
use brine_protocol::operator::{self, Request, Response};

use crate::{Connection, Error, Responses};

pub struct Listener(Responses);

pub enum Heard {
    Events(Vec<Event>),
    /// A whole sentence, such as that events were missed.
    Notice(String),
}

pub struct Event(operator::Event);

impl Listener {
    /// Hears every event that happens after this has returned.
    pub async fn start(master: &Connection) -> Result<Self, Error> {
        let mut responses = master.ask(&Request::Events).await?;
        responses.next().await?;
        Ok(Self(responses))
    }

    pub async fn next(&mut self) -> Result<Heard, Error> {
        match self.0.next_or_notice().await? {
            Some(Response::Events(events)) => {
                Ok(Heard::Events(events.into_iter().map(Event).collect()))
            }
            Some(Response::Notice(sentence)) => Ok(Heard::Notice(sentence)),
            _ => Err(Error::Unexpected),
        }
    }
}

impl Event {
    pub fn tag(&self) -> &str {
        &self.0.tag
    }

    /// The tag and the data. A minion's return is decoded only now.
    pub fn unpack(self) -> (String, Value) {
        let operator::Event {
            tag,
            mut data,
            returned,
        } = self.0;
        if let (Some(returned), Some(field)) = (returned, data.get_mut("return")) {
            *field = returned
                .value()
                .unwrap_or_else(|error| format!("ERROR: cannot read the return: {error}").into());
        }
        (tag, data)
    }
}
