//! Wording that messages share, and the taming of text from outside.

use std::fmt::Display;

use sha2::{Digest, Sha256};

/// One line that does nothing to a terminal: control and direction characters are written out,
/// and what exceeds `max_chars` is cut.
pub fn plain(text: &str, max_chars: usize) -> String {
    let mut plain = String::with_capacity(text.len().min(max_chars));
    let mut letters = text.trim().chars();
    for letter in letters.by_ref().take(max_chars) {
        match letter {
            '\n' | '\r' | '\t' => plain.push(' '),
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => {
                plain.extend(letter.escape_unicode());
            }
            _ if letter.is_control() => plain.extend(letter.escape_unicode()),
            _ => plain.push(letter),
        }
    }
    if letters.next().is_some() {
        plain.push('…');
    }
    plain
}

/// The end of a message about an unknown word: the nearest known one, or else the choices.
pub fn suggest<S: AsRef<str>>(word: &str, known: impl IntoIterator<Item = S>) -> String {
    let known: Vec<S> = known.into_iter().collect();
    let word: String = word.to_lowercase().chars().take(100).collect();
    let likeness = |other: &S| strsim::jaro_winkler(&word, &other.as_ref().to_lowercase());
    let nearest = known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other)));
    match nearest {
        None => "there are none".into(),
        Some(nearest) if likeness(nearest) > 0.82 => {
            format!("did you mean `{}`?", nearest.as_ref())
        }
        Some(_) => format!("choose from {}", some_of(known.iter().map(AsRef::as_ref), 12)),
    }
}

/// The first `most` items, and how many more there are.
pub fn some_of(items: impl IntoIterator<Item = impl Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// `1 machine`, `2 machines`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    let number = number.try_into().unwrap_or(u64::MAX);
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}

/// 24 hex digits that stand for the bytes.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(bytes)[..12])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_stay_text() {
        assert_eq!(plain("a\x1b[2Jb\nc\u{202e}", 99), "a\\u{1b}[2Jb c\\u{202e}");
        assert_eq!(plain("ééé", 2), "éé…");
    }

    #[test]
    fn a_near_word_is_suggested_and_a_far_one_gets_the_choices() {
        assert_eq!(suggest("CORS", ["cores", "mem"]), "did you mean `cores`?");
        assert_eq!(suggest("x", ["cores", "mem"]), "choose from cores, mem");
    }
}
