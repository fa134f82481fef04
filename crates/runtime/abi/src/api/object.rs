//! User objects: the program's own resources, which graphs keep alive.

use std::sync::Arc;

use lanescope_device::{Code, Result};
use parking_lot::Mutex;

use crate::graph::{GRAPHS, UserObject};
use crate::handles::{Handle, Table};
use crate::pointers::{Out, UserData};
use crate::sys::*;

/// Each user object, with the program's reference count.
static OBJECTS: Table<(Arc<UserObject>, Mutex<u64>)> = Table::new(Code::InvalidValue);

fn release(object: Handle, count: u32) -> Result<()> {
    let entry = OBJECTS.get(object)?;
    let mut references = entry.1.lock();
    *references = references.checked_sub(count.into()).filter(|_| count > 0).ok_or(Code::InvalidValue)?;
    if *references == 0 { OBJECTS.remove(object).map(drop) } else { Ok(()) }
}

entry_points! {
    fn cuUserObjectCreate | cudaUserObjectCreate(
        call, object: Out<Handle>, data: UserData, destroy: Option<extern "C" fn(UserData)>, count: u32, flags: u32,
    ) {
        let is_valid = count > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC;
        let destroy = destroy.filter(|_| is_valid).ok_or(Code::InvalidValue)?;
        call.primaries()?;
        object.set_with(|| Ok(OBJECTS.add((UserObject { destroy, data }.into(), u64::from(count).into()))))
    }

    fn cuUserObjectRetain | cudaUserObjectRetain(_, object: Handle, count: u32) {
        OBJECTS.get(object).map(|entry| *entry.1.lock() += u64::from(count))
    }

    fn cuUserObjectRelease | cudaUserObjectRelease(_, object: Handle, count: u32) {
        release(object, count)
    }

    fn cuGraphRetainUserObject | cudaGraphRetainUserObject(_, graph: Handle, object: Handle, count: u32, flags: u32) {
        let graph = Code::InvalidValue.unless(count > 0 && flags <= CU_GRAPH_USER_OBJECT_MOVE).and(GRAPHS.get(graph))?;
        let entry = OBJECTS.get(object)?;
        if flags == CU_GRAPH_USER_OBJECT_MOVE {
            release(object, count)?;
        }
        graph.objects.lock().entry(object).or_insert((Arc::clone(&entry.0), 0)).1 += u64::from(count);
        Ok(())
    }

    fn cuGraphReleaseUserObject | cudaGraphReleaseUserObject(_, graph: Handle, object: Handle, count: u32) {
        let graph = GRAPHS.get(graph)?;
        let mut objects = graph.objects.lock();
        let (_, references) = objects.get_mut(&object).ok_or(Code::InvalidValue)?;
        *references = references.checked_sub(count.into()).ok_or(Code::InvalidValue)?;
        objects.retain(|_, (_, references)| *references > 0);
        Ok(())
    }
}
