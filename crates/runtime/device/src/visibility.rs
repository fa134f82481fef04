//! Which GPUs a program sees, and in what order: `CUDA_VISIBLE_DEVICES` and its relatives.

use crate::{Code, Result};

/// The UUID of GPU number `index`.
pub fn uuid(index: u8) -> [u8; 16] {
    format!("lanescope-cpu-{index:02}").as_bytes().try_into().unwrap_or_default()
}

/// The variables that choose GPUs, where they are set.
#[derive(Clone, Debug, Default)]
pub struct VisibleDevices {
    pub cuda: Option<DeviceList>,
    pub hip: Option<DeviceList>,
    pub rocr: Option<DeviceList>,
}

#[derive(Clone, Debug)]
pub struct DeviceList {
    /// The variable that holds the list, for messages.
    pub name: &'static str,
    /// Indices and UUIDs, separated by commas.
    pub list: String,
}

impl VisibleDevices {
    /// The indices of the GPUs among `count` that a CUDA program sees, in the order of their ordinals.
    pub fn for_cuda(&self, count: u8) -> Result<Vec<u8>> {
        narrow(count, &self.cuda)
    }

    /// As [`for_cuda`](Self::for_cuda). HIP chooses from what ROCr has left, and obeys CUDA's variable if its own is unset.
    pub fn for_hip(&self, count: u8) -> Result<Vec<u8>> {
        narrow(count, self.rocr.iter().chain(self.hip.as_ref().or(self.cuda.as_ref())))
    }
}

/// Lets each list choose from the GPUs that the one before has left.
fn narrow<'a>(count: u8, lists: impl IntoIterator<Item = &'a DeviceList>) -> Result<Vec<u8>> {
    let mut gpus: Vec<u8> = (0..count).collect();
    for DeviceList { name, list } in lists {
        let chosen = select(&gpus, list);
        if (1..chosen.len()).any(|index| chosen[..index].contains(&chosen[index])) {
            return Err(Code::InvalidDevice.because(format!("{name}={list} names a device twice")));
        } else if chosen.is_empty() {
            let last = gpus.len() - 1;
            return Err(Code::NoDevice.because(format!("{name}={list} hides every device; they are 0 to {last}")));
        }
        gpus = chosen;
    }
    Ok(gpus)
}

/// The GPUs that `list` names before its first invalid entry.
fn select(gpus: &[u8], list: &str) -> Vec<u8> {
    list.split(',').map_while(|entry| find(gpus, entry.trim())).collect()
}

/// An entry is an index, or as much of a UUID as tells one GPU from the others.
fn find(gpus: &[u8], entry: &str) -> Option<u8> {
    let Some(prefix) = entry.strip_prefix("GPU-") else {
        let digits = entry.split(|character: char| !character.is_ascii_digit()).next()?;
        return gpus.get(digits.parse::<usize>().ok()?).copied();
    };
    let prefix = prefix.replace('-', "").to_lowercase();
    let has_prefix = |&&index: &&u8| format!("{:032x}", u128::from_be_bytes(uuid(index))).starts_with(&prefix);
    match gpus.iter().filter(has_prefix).collect::<Vec<_>>()[..] {
        [&only] => Some(only),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_counts_up_to_its_first_invalid_entry() {
        for (list, expected) in [
            ("", &[][..]),
            ("-1", &[]),
            ("none", &[]),
            ("2,1", &[2, 1]),
            (" 1, 0\r", &[1, 0]),
            ("0,2,-1,1", &[0, 2]),
            ("1,3,0", &[1]),
            ("1,", &[1]),
            ("GPU-6c616e65-7363-6f70-652d-6370752d3032,0", &[2, 0]),
            ("GPU-6c616e65", &[]),
        ] {
            assert_eq!(select(&[0, 1, 2], list), expected, "{list}");
        }
        assert_eq!(select(&[2], "GPU-6C616e65"), [2]);
        assert_eq!(select(&[2, 0], "1"), [0]);
    }
}
