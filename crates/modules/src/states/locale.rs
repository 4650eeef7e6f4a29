//! States of the host's locales.

use std::path::Path;

use brine_edits::ini::Ini;
use brine_edits::rows;
use brine_protocol::Value;

use super::{Outcome, Step};
use crate::arguments::Parameter;
use crate::function::{Module, functions, wait};
use crate::reply::Answer;
use crate::signature::Reading;
use crate::tool::Tool;
use crate::{config_file, text};

pub(super) const MODULE: Module = Module {
    name: "locale",
    doc: "The host's locales. A name is such as `en_US.UTF-8`, and may be followed by its character map, as in\n\
          `/etc/locale.gen`.",
    functions: &[],
    added: &[FUNCTIONS],
};

const TO_GENERATE: &str = "/etc/locale.gen";
const SUPPORTED: &str = "/usr/share/i18n/SUPPORTED";

struct Locale {
    name: String,
    charmap: Option<String>,
}

impl Parameter for Locale {
    const EXPECTED: &'static str = "a locale, such as en_US.UTF-8";
    const READING: Reading = Reading::Text;

    fn from_value(value: Value) -> Option<Self> {
        let is_word = |word: &&str| {
            word.starts_with(|c: char| c.is_ascii_alphabetic())
                && word
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "_.@-".contains(c))
        };
        let text = String::from_value(value)?;
        let words: Vec<_> = text.split(' ').collect();
        (words.len() <= 2 && words.iter().all(is_word)).then(|| Self {
            name: words[0].to_owned(),
            charmap: words.get(1).map(|word| (*word).to_owned()),
        })
    }
}

/// What `locale -a` prints.
struct Available(String);

functions!(
    /// Makes a locale the host's `LANG`, through `update-locale` or else `localectl`. It is generated
    /// first if it is missing.
    fn system(step: Step, name: Locale) -> Answer<Outcome> {
        let locale = &name.name;
        let update_locale = Tool::new(&step, "update-locale");
        let path = if update_locale.is_ok() {
            "/etc/default/locale"
        } else {
            "/etc/locale.conf"
        };
        let settings = Ini::parse(&config_file::read(path.as_ref())?, "=").options(None);
        if settings
            .get("LANG")
            .is_some_and(|now| now.trim_matches(['"', '\'']) == locale)
        {
            return Ok(Outcome::done(format!("System locale {locale} already set")));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!(
                "System locale {locale} needs to be set"
            )));
        }
        if !name.is_available(&step)? {
            name.generate(&step)?;
        }
        let mut tool = match update_locale {
            Ok(tool) => tool,
            Err(_) => Tool::new(&step, "localectl")?.args(["set-locale"]),
        };
        tool = tool.args([format!("LANG={locale}")]);
        wait(tool.output())?;
        Ok(Outcome::done(format!("Set system locale {locale}")).with("locale", &**locale))
    }

    /// Generates a locale, with `locale-gen` where there is `/etc/locale.gen`, and else with `localedef`.
    fn present(step: Step, name: Locale) -> Answer<Outcome> {
        let locale = &name.name;
        if name.is_available(&step)? {
            return Ok(Outcome::done(format!("Locale {locale} is already present")));
        }
        if step.is_test() {
            return Ok(Outcome::pending(format!(
                "Locale {locale} needs to be generated"
            )));
        }
        name.generate(&step)?;
        Ok(Outcome::done(format!("Generated locale {locale}")).with("locale", &**locale))
    }
);

/// The C library takes `UTF-8` and `utf8` for the same.
fn is_same(a: &str, b: &str) -> bool {
    let normal = |name: &str| {
        let (language, codeset) = name.split_once('.').unwrap_or((name, ""));
        (
            language.to_owned(),
            codeset.replace('-', "").to_ascii_lowercase(),
        )
    };
    normal(a) == normal(b)
}

impl Locale {
    fn is_available(&self, step: &Step) -> Answer<bool> {
        let ask = || wait(Tool::new(step, "locale")?.args(["-a"]).output()).map(Available);
        Ok(step
            .remember(ask)?
            .0
            .lines()
            .any(|name| is_same(name, &self.name)))
    }

    fn generate(&self, step: &Step) -> Answer<()> {
        let supported = text::read(SUPPORTED).unwrap_or_default();
        let listed =
            text::rows(&supported).find(|row| row.len() == 2 && is_same(row[0], &self.name));
        if let (Some(row), Ok(tool)) = (&listed, Tool::new(step, "locale-gen"))
            && Path::new(TO_GENERATE).exists()
        {
            config_file::edit(TO_GENERATE.as_ref(), false, |old| {
                Ok(rows::enable(old, row)?)
            })?;
            return wait(tool.args(["--keep-existing"]).complete());
        }
        let (base, modifier) = self
            .name
            .split_at(self.name.find('@').unwrap_or(self.name.len()));
        let (language, codeset) = base.split_once('.').unzip();
        let codeset = codeset.map(|codeset| {
            if codeset.eq_ignore_ascii_case("utf8") {
                "UTF-8"
            } else {
                codeset
            }
        });
        let charmap = self
            .charmap
            .as_deref()
            .or(listed.map(|row| row[1]))
            .or(codeset);
        let source = format!("{}{modifier}", language.unwrap_or(base));
        let tool = Tool::new(step, "localedef")?.args([
            "-i",
            &source,
            "-f",
            charmap.unwrap_or("UTF-8"),
            "--",
            &self.name,
        ]);
        wait(tool.complete())
    }
}
