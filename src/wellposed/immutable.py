class Immutable:
    """An object whose public attributes are set once, as caches and certificates rest on them."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__dict__ and not name.startswith("_"):
            raise AttributeError(
                f"{name} is fixed, as any certificate rests on it: make a new {type(self).__name__}"
            )
        super().__setattr__(name, value)
