"""Each lab's questions and the marking of its exercises. Reading these spoils them."""
