//! The intermediate representation that the engine runs.
