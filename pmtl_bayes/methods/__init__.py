"""The methods of `PartialMultiTask`, as a mixin for each subject."""
