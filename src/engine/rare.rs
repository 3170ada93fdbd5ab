//! Fields that nearly always have their defaults, and then take only a pointer's room.

#[derive(Default)]
pub(super) struct Rare<T>(Option<Box<T>>);

impl<T: Default + PartialEq> Rare<T> {
    /// `None` stands for the default.
    pub fn get(&self) -> Option<&T> {
        self.0.as_deref()
    }

    pub fn change(&mut self, change: impl FnOnce(&mut T)) {
        match &mut self.0 {
            Some(value) => change(value),
            None => {
                let mut value = T::default();
                change(&mut value);
                *self = value.into();
            }
        }
    }
}

impl<T: Default + PartialEq> From<T> for Rare<T> {
    fn from(value: T) -> Self {
        Self((value != T::default()).then(|| Box::new(value)))
    }
}
