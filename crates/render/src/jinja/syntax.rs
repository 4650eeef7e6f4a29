//! The options of Jinja's syntax, from the config or from a template's `#jinja2:` line.

use minijinja::syntax::SyntaxConfig;
use serde_json::{Map, Value};

use crate::Error;

const HEADER: &str = "#jinja2:";

#[derive(Clone, Default)]
pub struct Syntax {
    /// By Jinja's names, such as `trim_blocks`.
    pub options: Map<String, Value>,
    /// Whether an undefined variable prints as nothing.
    pub allows_undefined: bool,
    /// For templates that print what a minion has sent.
    pub guard: Option<super::Guard>,
}

impl Syntax {
    pub(super) fn config(&self) -> Result<SyntaxConfig, Error> {
        let flag = |name| self.options.get(name) == Some(&Value::Bool(true));
        let text = |name| self.options.get(name)?.as_str().map(str::to_owned);
        let mark = |name, usual: &str| text(name).unwrap_or_else(|| usual.to_owned());
        let mut builder = SyntaxConfig::builder();
        builder
            .trim_blocks(flag("trim_blocks"))
            .lstrip_blocks(flag("lstrip_blocks"))
            .keep_trailing_newline(flag("keep_trailing_newline"))
            .block_delimiters(
                mark("block_start_string", "{%"),
                mark("block_end_string", "%}"),
            )
            .variable_delimiters(
                mark("variable_start_string", "{{"),
                mark("variable_end_string", "}}"),
            )
            .comment_delimiters(
                mark("comment_start_string", "{#"),
                mark("comment_end_string", "#}"),
            );
        if let Some(prefix) = text("line_statement_prefix") {
            builder.line_statement_prefix(prefix);
        }
        if let Some(prefix) = text("line_comment_prefix") {
            builder.line_comment_prefix(prefix);
        }
        builder.build().map_err(Error::new)
    }

    /// If the template sets options of its own, gives them, and its text without that line.
    pub(super) fn with_header_of(&self, text: &str) -> Option<(Self, String)> {
        let has_shebang = text.starts_with("#!") && !text.starts_with("#!/");
        let start = if has_shebang { text.find('\n')? + 1 } else { 0 };
        let (json, rest) = text[start..].strip_prefix(HEADER)?.split_once('\n')?;
        let mut syntax = self.clone();
        syntax
            .options
            .extend(serde_json::from_str::<Map<_, _>>(json).ok()?);
        Some((syntax, [&text[..start], rest].concat()))
    }
}
