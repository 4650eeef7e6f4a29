//! Functions that only show that a minion answers.

use crate::function::{Function, ready};

pub(crate) const FUNCTIONS: &[Function] = &[
    Function {
        name: "test.echo",
        doc: "test.echo TEXT\n\nReturns its argument.",
        bind: |_, arguments| Ok(ready(arguments.required("text")?)),
    },
    Function {
        name: "test.ping",
        doc: "test.ping\n\nReturns True.",
        bind: |_, _| Ok(ready(true.into())),
    },
];
