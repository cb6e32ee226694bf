"""What several families of rules build with."""
