//! How a dialect names its steps.

/// Declares each action as a constant, and `ACTIONS` as all of them. One that was left out of that
/// list could not be matched by a rule, and would lose its name at a restart.
macro_rules! actions {
    ($($(#[$doc:meta])* $constant:ident = $name:literal,)*) => {
        $($(#[$doc])* pub const $constant: $crate::engine::Action = $crate::engine::Action($name);)*
        pub const ACTIONS: &[$crate::engine::Action] =
            &[$($constant,)* $crate::engine::Action::POLL];
    };
}

pub(super) use actions;
