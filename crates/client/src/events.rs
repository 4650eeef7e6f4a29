//! The cluster's events, as they happen.

use brine_protocol::Value;
use brine_protocol::operator::{self, Request, Response};
use brine_protocol::work::WorkRequest;

use crate::{Connection, Error, Responses};

pub struct Listener(Responses);

pub enum Heard {
    Events(Vec<Event>),
    /// A whole sentence, such as that events were missed.
    Notice(String),
}

pub struct Event(operator::Event);

impl Listener {
    /// Hears every event that happens after this has returned, or else all after `cursor`. With a cursor,
    /// which may be `now`, each event has its own.
    pub async fn start(master: &Connection, cursor: Option<&str>) -> Result<Self, Error> {
        let request = match cursor {
            None => Request::Events,
            Some("now") => Request::Work(WorkRequest::Events { after: None }),
            Some(cursor) => Request::Work(WorkRequest::Events {
                after: Some(
                    cursor
                        .parse()
                        .map_err(|cause: &str| Error::Invalid(cause.into()))?,
                ),
            }),
        };
        let mut responses = master.ask(&request).await?;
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

impl From<operator::Event> for Event {
    fn from(event: operator::Event) -> Self {
        Self(event)
    }
}

impl Event {
    pub fn cursor(&self) -> Option<String> {
        self.0.cursor.as_ref().map(ToString::to_string)
    }

    pub fn tag(&self) -> &str {
        &self.0.tag
    }

    /// The tag and the data. A minion's return is decoded only now.
    pub fn unpack(self) -> (String, Value) {
        let operator::Event {
            tag,
            mut data,
            returned,
            ..
        } = self.0;
        if let (Some(returned), Some(field)) = (returned, data.get_mut("return")) {
            *field = returned
                .value()
                .unwrap_or_else(|error| format!("ERROR: cannot read the return: {error}").into());
        }
        (tag, data)
    }
}
