"""Raw values to arrays, by one definition for training and for serving."""
