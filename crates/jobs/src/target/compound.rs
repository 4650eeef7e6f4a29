//! Compound targets and nodegroups: words joined by `and`, `or`, `not` and parentheses.

use brine_protocol::TargetKind;

use super::{Budget, Nodegroups, TargetError, Test};

/// How deeply parentheses, `not` and nodegroups may nest, all counted together.
const MAX_DEPTH: usize = 64;

/// The most words that an expression may have, with every nodegroup written out.
const MAX_TERMS: usize = 20_000;

const OPERATORS: [&str; 5] = ["and", "or", "not", "(", ")"];

struct Context<'a> {
    delimiter: &'a str,
    nodegroups: &'a Nodegroups,
    /// The nodegroups that are being read.
    open: Vec<&'a str>,
    depth: usize,
    terms: usize,
    budget: Budget,
    takes_pillar: bool,
}

pub(super) fn parse(
    text: &str,
    delimiter: &str,
    nodegroups: &Nodegroups,
    takes_pillar: bool,
) -> Result<Test, TargetError> {
    let words: Vec<_> = text.split_whitespace().collect();
    Context::new(delimiter, nodegroups, takes_pillar).parse(&words)
}

pub(super) fn nodegroup(
    name: &str,
    delimiter: &str,
    nodegroups: &Nodegroups,
    takes_pillar: bool,
) -> Result<Test, TargetError> {
    Context::new(delimiter, nodegroups, takes_pillar).nodegroup(name)
}

impl<'a> Context<'a> {
    fn new(delimiter: &'a str, nodegroups: &'a Nodegroups, takes_pillar: bool) -> Self {
        Self {
            delimiter,
            nodegroups,
            open: Vec::new(),
            depth: 0,
            terms: 0,
            budget: Budget::default(),
            takes_pillar,
        }
    }

    fn parse(&mut self, words: &[&str]) -> Result<Test, TargetError> {
        let mut parser = Parser {
            context: self,
            words,
            next: 0,
        };
        let test = parser.any()?;
        match parser.peek() {
            None => Ok(test),
            Some(")") => Err(parser.error("this closes no parenthesis")),
            Some(_) => Err(parser.error("expected `and` or `or`")),
        }
    }

    fn nodegroup(&mut self, name: &str) -> Result<Test, TargetError> {
        let error = |cause: String| TargetError::new(name, 0, cause);
        let (name, words) = self
            .nodegroups
            .get_key_value(name)
            .ok_or_else(|| error("the master's `nodegroups` has no such group".into()))?;
        if self.open.contains(&name.as_str()) {
            return Err(error("this nodegroup holds itself".into()));
        }
        let mut words: Vec<_> = words.iter().map(String::as_str).collect();
        // A nodegroup without an operator is a list of its members.
        if !words.iter().any(|word| OPERATORS.contains(word)) {
            words = words.iter().flat_map(|word| ["or", word]).skip(1).collect();
        }
        self.open.push(name);
        let test = self
            .parse(&words)
            .map_err(|inner| error(format!("this nodegroup is malformed ({inner})")));
        self.open.pop();
        test
    }

    fn term(&mut self, word: &str) -> Result<Test, TargetError> {
        self.terms += 1;
        if self.terms > MAX_TERMS {
            return Err(TargetError::new(
                word,
                0,
                format!("a target has at most {MAX_TERMS} terms"),
            ));
        }
        let (engine, text) = word.split_once('@').unwrap_or(("", word));
        let (letter, delimiter) = engine.split_at_checked(1).unwrap_or_default();
        let has_delimiter = delimiter.chars().count() == 1;
        let test = match (letter, delimiter) {
            ("G", "") => Test::new(TargetKind::Grain, text, self.delimiter, &self.budget),
            ("P", "") => Test::new(TargetKind::GrainPcre, text, self.delimiter, &self.budget),
            ("G", _) if has_delimiter => {
                Test::new(TargetKind::Grain, text, delimiter, &self.budget)
            }
            ("P", _) if has_delimiter => {
                Test::new(TargetKind::GrainPcre, text, delimiter, &self.budget)
            }
            ("I" | "J", _) if self.takes_pillar && (has_delimiter || delimiter.is_empty()) => {
                let delimiter = if has_delimiter {
                    delimiter
                } else {
                    self.delimiter
                };
                Test::of_pillar(text, delimiter, letter == "J", &self.budget)
            }
            ("I" | "J", "") => {
                return Err(TargetError::new(
                    word,
                    0,
                    format!("pillar cannot be matched here, so there are no {letter}@ targets"),
                ));
            }
            ("E", "") => Test::new(TargetKind::Pcre, text, "", &self.budget),
            ("L", "") => Test::new(TargetKind::List, text, "", &self.budget),
            ("S", "") => Test::new(TargetKind::Ipcidr, text, "", &self.budget),
            ("N", "") => self.nodegroup(text),
            // Such a word is refused. As a glob it would match nothing, and after a `not` everything.
            (letter, "") if letter.starts_with(|c: char| c.is_ascii_uppercase()) => {
                return Err(TargetError::new(
                    word,
                    0,
                    format!(
                        "Brine has no {letter}@ targets; it has E@, G@, I@, J@, L@, N@, P@ and S@"
                    ),
                ));
            }
            _ if word.starts_with('(') || word.ends_with(')') => {
                return Err(TargetError::new(
                    word,
                    0,
                    "a parenthesis needs a space on each side",
                ));
            }
            _ => return Test::new(TargetKind::Glob, word, "", &self.budget),
        };
        test.map_err(|error| error.within(word, engine.chars().count() + 1))
    }
}

struct Parser<'p, 'a> {
    context: &'p mut Context<'a>,
    words: &'p [&'p str],
    next: usize,
}

impl<'p> Parser<'p, '_> {
    fn peek(&self) -> Option<&'p str> {
        self.words.get(self.next).copied()
    }

    fn take(&mut self, word: &str) -> bool {
        let is_next = self.peek() == Some(word);
        self.next += usize::from(is_next);
        is_next
    }

    fn any(&mut self) -> Result<Test, TargetError> {
        let mut tests = vec![self.all()?];
        while self.take("or") {
            tests.push(self.all()?);
        }
        Ok(Test::Any(tests))
    }

    /// As in Salt, `a not b` is `a and not b`.
    fn all(&mut self) -> Result<Test, TargetError> {
        let mut tests = vec![self.one()?];
        while self.take("and") || self.peek() == Some("not") {
            tests.push(self.one()?);
        }
        Ok(Test::All(tests))
    }

    fn one(&mut self) -> Result<Test, TargetError> {
        if self.context.depth == MAX_DEPTH {
            return Err(self.error(format!("a target nests at most {MAX_DEPTH} deep")));
        }
        self.context.depth += 1;
        let test = if self.take("not") {
            Test::Not(Box::new(self.one()?))
        } else if self.take("(") {
            let inner = self.any()?;
            self.take(")")
                .then_some(inner)
                .ok_or_else(|| self.error("expected `)`"))?
        } else {
            let word = self
                .peek()
                .filter(|word| !OPERATORS.contains(word))
                .ok_or_else(|| self.error("expected a target"))?;
            let term = self.context.term(word).map_err(|error| self.index(error))?;
            self.next += 1;
            term
        };
        self.context.depth -= 1;
        Ok(test)
    }

    fn error(&self, cause: impl ToString) -> TargetError {
        self.index(TargetError::new("", 0, cause))
    }

    fn index(&self, error: TargetError) -> TargetError {
        let start = self.words[..self.next]
            .iter()
            .map(|word| word.chars().count() + 1)
            .sum();
        error.within(&self.words.join(" "), start)
    }
}
