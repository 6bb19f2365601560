"""One module for each kind of model that another library made."""
