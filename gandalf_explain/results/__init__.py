"""What the public calls return: plain numbers and names, with no tensors and no drawing."""
