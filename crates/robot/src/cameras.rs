//! Which of a set's cameras goes in which of the model's slots: base, left wrist, right wrist.

use crate::error::{Result, invalid, listed};

const EMPTY: &str = "none";
const ON_THE_ARM: [&str; 4] = ["wrist", "hand", "gripper", "arm"];
/// Of several fixed cameras, the base slot takes the first that has one of these in its name.
const OVERVIEW: [&str; 6] = ["base", "high", "top", "head", "front", "exterior"];

/// A key for each slot. `named` holds whole keys or their last parts; without it, the keys' own words decide.
pub(crate) fn assign(place: &str, keys: &[&str], named: &[String], slots: usize) -> Result<Vec<Option<String>>> {
    if keys.is_empty() {
        let next_step = "Give a data set with a colour camera, or name in --cameras one that is only called depth";
        return Err(invalid(place, "no feature is a colour image or video", next_step));
    }
    if named.len() > slots {
        let cause = format!("it names {} slots, and the model has {slots}", named.len());
        return Err(invalid("--cameras", cause, "Name fewer"));
    }
    let find = |name: &String| {
        let name = name.trim();
        let ending: Vec<_> = keys.iter().filter(|key| key.rsplit('.').next() == Some(name)).collect();
        match (keys.iter().find(|&&key| key == name), &ending[..]) {
            (Some(key), _) | (None, &[key]) => Ok(Some(*key)),
            _ if name.eq_ignore_ascii_case(EMPTY) => Ok(None),
            _ => {
                let next_step = format!("Give --cameras some of {}", listed(keys.iter().copied()));
                Err(invalid(place, format!("there is no one camera {}", listed([name])), next_step))
            }
        }
    };
    let mut assigned =
        if named.is_empty() { guess(keys, slots) } else { named.iter().map(find).collect::<Result<_>>()? };
    if assigned.iter().all(Option::is_none) {
        return Err(invalid(
            "--cameras",
            "it names no camera",
            format!("Give some of {}", listed(keys.iter().copied())),
        ));
    }
    assigned.resize(slots, None);
    Ok(assigned.into_iter().map(|key| key.map(str::to_owned)).collect())
}

/// As `--cameras` would name them.
pub(crate) fn names(slots: &[Option<String>]) -> Vec<String> {
    slots.iter().map(|key| key.as_deref().unwrap_or(EMPTY).to_owned()).collect()
}

fn guess<'a>(keys: &[&'a str], slots: usize) -> Vec<Option<&'a str>> {
    let has = |key: &str, words: &[&str]| words.iter().any(|word| key.to_lowercase().contains(word));
    let wish = |key: &str| if has(key, &ON_THE_ARM) { 1 + usize::from(has(key, &["right"])) } else { 0 };
    let (mut keys, mut assigned) = (keys.to_vec(), vec![None; slots]);
    keys.sort_by_key(|key| (wish(key), !has(key, &OVERVIEW)));
    keys.retain(|&key| match assigned.get_mut(wish(key)) {
        Some(slot @ None) => slot.replace(key).is_some(),
        _ => true,
    });
    assigned.iter_mut().filter(|slot| slot.is_none()).zip(keys).for_each(|(slot, key)| *slot = Some(key));
    assigned
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assigned(keys: &[&str], named: &[&str]) -> Result<String> {
        let named: Vec<_> = named.iter().map(|name| name.to_string()).collect();
        Ok(names(&assign("info.json", keys, &named, 3)?).join(" "))
    }

    #[test]
    fn names_find_their_slots() {
        let aloha = ["cam_right_wrist", "cam_low", "cam_left_wrist", "cam_high"];
        assert_eq!(assigned(&aloha, &[]).unwrap(), "cam_high cam_left_wrist cam_right_wrist");
        assert_eq!(assigned(&["wrist_image", "image"], &[]).unwrap(), "image wrist_image none");
        assert_eq!(assigned(&["laptop", "phone"], &[]).unwrap(), "laptop phone none");
    }

    #[test]
    fn a_list_takes_whole_keys_or_their_ends() {
        let keys = ["observation.images.top", "observation.images.side"];
        let expected = "observation.images.side none observation.images.top";
        assert_eq!(assigned(&keys, &["side", "none", "observation.images.top"]).unwrap(), expected);
        assert!(assigned(&keys, &["tpo"]).unwrap_err().to_string().contains("`observation.images.top`"));
        assert!(assigned(&keys, &["none"]).is_err());
        assert!(assigned(&keys, &["top"; 4]).is_err());
    }
}
