use brine_protocol::Value;
use zeroize::Zeroizing;

/// One value, as it was typed. Any of them may be a secret.
#[derive(Clone)]
pub(crate) struct Scalar {
    text: Zeroizing<String>,
    style: Style,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Plain,
    /// Plain, and continued on an indented line.
    Continued,
    /// Marked as text: in quotes, in a block, or by `!!str`.
    Quoted,
}

impl Scalar {
    pub(super) fn new(text: String, style: Style) -> Self {
        let text = Zeroizing::new(text);
        Self { text, style }
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_continued(&self) -> bool {
        self.style == Style::Continued
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.style == Style::Plain && self.text.is_empty()
    }

    pub(crate) fn is_null(&self) -> bool {
        self.style == Style::Plain && matches!(self.text(), "" | "~" | "null" | "Null" | "NULL")
    }

    /// Types it by the rules of YAML 1.1, as Salt does.
    pub(super) fn to_value(&self) -> Value {
        match self.text() {
            text if self.style != Style::Plain => text.into(),
            _ if self.is_null() => Value::Null,
            "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => true.into(),
            "false" | "False" | "FALSE" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => {
                false.into()
            }
            text => integer(text)
                .or_else(|| float(text))
                .unwrap_or_else(|| text.into()),
        }
    }
}

fn without_sign(text: &str) -> &str {
    text.strip_prefix(['+', '-']).unwrap_or(text)
}

fn all_digits(text: &str, radix: u32) -> bool {
    text.chars().all(|c| c == '_' || c.is_digit(radix))
}

fn integer(text: &str) -> Option<Value> {
    let unsigned = without_sign(text);
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0b", digits)) => (digits, 2),
        // Salt reads what YAML calls octal as decimal, and leaves `08` as text.
        _ if unsigned.starts_with('0') && !all_digits(unsigned, 8) => return None,
        _ => (unsigned, 10),
    };
    if unsigned.starts_with('_') || !all_digits(digits, radix) {
        return None;
    }
    let size = u64::from_str_radix(&digits.replace('_', ""), radix).ok()?;
    if text.starts_with('-') {
        0i64.checked_sub_unsigned(size).map(Value::from)
    } else {
        Some(size.into())
    }
}

/// A float needs a point, and its exponent a sign: `1e3` is text.
fn float(text: &str) -> Option<Value> {
    let unsigned = without_sign(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "+0"));
    if !mantissa.contains('.') || mantissa.starts_with('_') || !exponent.starts_with(['+', '-']) {
        return None;
    }
    let number: f64 = text.replace('_', "").parse().ok()?;
    number.is_finite().then(|| number.into())
}
