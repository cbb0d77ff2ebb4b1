//! How the simulation sees into the broker. Outside its test binary these macros leave no code.

/// Marks a branch that is seldom taken, or that is so when a condition holds. The simulation counts it, and may crash
/// the node there. `simulation::coverage` declares the names.
#[cfg(all(test, target_os = "linux"))]
macro_rules! rare {
    ($path:ident) => {
        crate::simulation::coverage::reach(crate::simulation::coverage::Path::$path)
    };
    ($path:ident, $condition:expr) => {
        if $condition {
            rare!($path)
        }
    };
}

#[cfg(not(all(test, target_os = "linux")))]
macro_rules! rare {
    ($($unused:tt)*) => {};
}

/// A threshold that a simulated run would never reach. Some seeds get the small value instead.
#[cfg(all(test, target_os = "linux"))]
macro_rules! shrinkable {
    ($usual:ident, $small:expr) => {
        if crate::simulation::coverage::Threshold::$usual.is_shrunk() { $small } else { $usual }
    };
}

#[cfg(not(all(test, target_os = "linux")))]
macro_rules! shrinkable {
    ($usual:ident, $small:expr) => {
        $usual
    };
}
